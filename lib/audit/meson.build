lib_sources += files('audit.c', 'digest.c', 'host-chain.c', 'host-key.c', 'reader.c', 'selection.c', 'stored.c')
lib_sources += files(
    'verify/entry.c', 'verify/findings.c', 'verify/links.c', 'verify/nodes.c', 'verify/runs.c', 'verify/verify.c',
)
