egress_sources += files()
