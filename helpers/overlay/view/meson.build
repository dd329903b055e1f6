overlay_sources += files('base.c', 'enter.c', 'etc.c', 'mount.c', 'view.c', 'workspace.c')
