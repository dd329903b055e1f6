lib_sources += files('certificate.c', 'pem.c', 'trust.c')
