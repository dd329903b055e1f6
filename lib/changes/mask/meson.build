lib_sources += files('candidates.c', 'history.c', 'mask.c', 'objects.c', 'packs.c', 'secrets.c', 'settings.c', 'tool-settings.c')
