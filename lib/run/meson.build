lib_sources += files(
    'access.c', 'cache.c', 'cache-publish.c', 'image.c', 'image-store.c', 'kept.c', 'layers.c',
    'cgroup.c', 'environment.c', 'helper.c', 'launch.c', 'manager.c', 'outcome.c', 'output.c', 'paths.c', 'prepare.c',
    'record.c', 'secret.c', 'stage.c',
)
