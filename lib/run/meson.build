lib_sources += files('helper.c')
