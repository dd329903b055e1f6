libcurl_headers = dependency('libcurl', version: '>= 7.85').partial_dependency(compile_args: true)
executable(
    'unitbox-token',
    files(
        'aws-source.c', 'aws-sts.c', 'certificate.c', 'exec.c', 'github-app.c', 'http.c', 'issuer.c', 'jwt.c', 'keys.c', 'lifecycle.c',
        'revocation-list.c', 'libcurl.c', 'main.c', 'oauth2.c', 'refresh-store.c', 'scope.c', 'screen.c', 'vault.c',
    ),
    dependencies: [lib, libcurl_headers, dependency('threads')],
    install: true,
    install_dir: helperdir,
)
