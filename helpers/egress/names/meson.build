egress_sources += files('host-table.c', 'records.c', 'resolver.c')
