overlay_sources += files(
    'base.c', 'cache.c', 'callers.c', 'enter.c', 'etc.c', 'git.c', 'hide.c', 'home.c', 'import.c',
    'layer.c', 'nss.c', 'pnpm.c', 'read-only.c', 'repository.c', 'root.c', 'ssh.c', 'view.c', 'workspace.c',
)
