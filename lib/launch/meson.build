lib_sources += files(
    'access.c', 'allowance.c', 'callers-files.c', 'claim.c', 'command.c',
    'environment.c', 'installation.c', 'programs.c', 'launch.c', 'layers.c', 'network-folders.c',
    'paths.c', 'pool.c', 'ports.c', 'prepare.c', 'refresh-tokens.c', 'sandbox.c', 'secrets.c', 'view-paths.c',
    'encryption.c', 'pnpm.c', 'project.c', 'source.c', 'user-secrets.c',
)
