command_sources = files(
    'apply.c', 'audit.c', 'cache.c', 'check.c', 'diff.c', 'discard.c', 'doctor.c', 'image.c', 'jwks.c', 'list.c',
    'main.c', 'relay.c', 'report.c', 'run.c', 'status.c', 'stop.c', 'verb.c', 'wait.c',
)

executable(
    'unitbox', command_sources,
    dependencies: [lib, dependency('smartcols'), dependency('threads')], install: true,
)
