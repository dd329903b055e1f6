lib_sources += files(
    'cache.c', 'conflicts.c', 'edit.c', 'generations.c', 'home-open.c', 'home.c', 'merge.c',
    'publish.c', 'writes.c',
)
