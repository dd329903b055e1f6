lib_sources += files('certificate.c', 'client-certificate.c', 'nss.c', 'pem.c', 'trust.c')
