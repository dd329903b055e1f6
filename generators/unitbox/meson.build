run_library = static_library(
    'run', 'edited.c', 'exec.c', 'parameters.c',
    'input.c', 'missing.c', 'relay.c', 'report.c', 'run.c', 'terminal-filter.c', 'terminal-state.c', 'notices.c', 'closed-ports.c', 'verb.c',
    include_directories: lib_includes, dependencies: lib_headers,
)
executable(
    'unitbox', 'main.c',
    link_with: [run_library, lib_archive], include_directories: lib_includes,
    dependencies: dependency('jansson', static: true), install: true,
)

executable(
    'unitbox-verbs',
    'run-filter.c', 'reload.c', 'attach.c', 'cp.c', 'logs.c', 'pause.c', 'publish.c',
    'allow.c', 'apply.c', 'audit.c', 'cache.c', 'check.c', 'diff.c', 'review.c', 'discard.c', 'doctor.c', 'grants.c', 'home.c', 'image.c',
    'jwks.c', 'learn.c', 'list.c', 'pool.c', 'status.c', 'stop.c', 'summary.c', 'table.c', 'verbs.c', 'wait.c',
    'ocsf.c', 'inspect.c', 'prompt.c', 'save.c', 'secret.c',
    'metrics.c', 'metrics/counters.c', 'metrics/exposition.c',
    'verification.c', 'why.c', 'pending.c', 'learn/draft.c', 'learn/fold.c', 'learn/observations.c',
    link_with: run_library, dependencies: [lib, dependency('smartcols')], install: true, install_dir: helperdir,
)
