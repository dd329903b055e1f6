overlay_sources += files(
    'base.c', 'cache.c', 'enter.c', 'etc.c', 'layer.c', 'mount.c', 'root.c', 'view.c', 'workspace.c',
)
