lib_sources += files(
    'access.c', 'allowance.c', 'claim.c', 'command.c',
    'environment.c', 'launch.c', 'layers.c', 'network-folders.c',
    'paths.c', 'pool.c', 'ports.c', 'prepare.c', 'refresh-tokens.c', 'sandbox.c', 'secrets.c', 'view-paths.c',
    'encryption.c', 'user-secrets.c',
)
