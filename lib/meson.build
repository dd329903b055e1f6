# Each layer uses only earlier ones. They share one archive, from which a program takes only what it calls.
lib_sources = []
subdir('base')
subdir('ipc')
subdir('content')
subdir('sql')
subdir('rules')
subdir('systemd')
subdir('mount')
subdir('policy')
subdir('budget')
subdir('credentials')
subdir('database')
subdir('audit')
subdir('trust')
subdir('plan')
subdir('run')
subdir('changes')
subdir('cache')
subdir('image')
subdir('copy')
subdir('launch')
subdir('reload')
subdir('api')

lib_includes = include_directories('.', '..')
lib_dependencies = [
    libsystemd, jansson, libcrypto, libseccomp, dependency('libsodium'), dependency('mount'), dependency('threads'),
]
# Without the libraries themselves, so that a program can do without those that it does not call.
lib_headers = []
foreach library : lib_dependencies
    lib_headers += library.partial_dependency(compile_args: true, includes: true)
endforeach
lib_archive = static_library('unitbox', lib_sources, include_directories: lib_includes, dependencies: lib_headers)
lib = declare_dependency(
    link_with: lib_archive,
    include_directories: lib_includes,
    dependencies: lib_dependencies,
)
