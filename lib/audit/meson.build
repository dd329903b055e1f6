lib_sources += files('audit.c', 'reader.c', 'selection.c', 'stored.c')
