lib_sources += files('encoding.c', 'jose.c')
