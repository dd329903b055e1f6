lib_sources += files('audit.c')
