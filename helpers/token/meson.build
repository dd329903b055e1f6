executable(
    'unitbox-token',
    files(
        'aws-sts.c', 'exec.c', 'github-app.c', 'http.c', 'issuer.c', 'jwt.c', 'keeper.c', 'ledger.c', 'main.c',
        'oauth2.c', 'vault.c',
    ),
    dependencies: [lib, dependency('libcurl', version: '>= 7.85'), dependency('threads')],
    install: true,
    install_dir: helperdir,
)
