# Each layer uses only earlier ones. They share one archive, from which a program takes only what it calls.
lib_sources = []
subdir('base')
subdir('rules')
subdir('policy')
subdir('credentials')
subdir('audit')
subdir('changes')
subdir('trust')
subdir('plan')
subdir('run')
subdir('service')

lib_includes = include_directories('.', '..')
lib_dependencies = [libsystemd, jansson, libcrypto, dependency('threads')]
lib = declare_dependency(
    link_with: static_library(
        'unitbox', lib_sources, include_directories: lib_includes, dependencies: lib_dependencies,
    ),
    include_directories: lib_includes,
    dependencies: lib_dependencies,
)
