lib_sources += files('difference.c', 'reload.c', 'rotation.c')
