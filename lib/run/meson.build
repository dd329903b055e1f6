lib_sources += files(
    'cgroup.c', 'environment.c', 'helper.c', 'launch.c', 'manager.c', 'outcome.c', 'output.c', 'paths.c', 'prepare.c',
    'record.c', 'secret.c', 'stage.c',
)
