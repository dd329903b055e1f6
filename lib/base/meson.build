lib_sources += files(
    'alloc.c', 'executable.c', 'fail.c', 'file.c', 'json.c', 'lock.c', 'privileges.c', 'process.c', 'quantity.c', 'resolve.c',
    'sha256.c', 'strv.c', 'text.c', 'user.c', 'worker.c',
)
sha256_sodium = files('sha256-sodium.c')
