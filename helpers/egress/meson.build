egress_sources = files('http/head.c')
egress_dependencies = [lib, libssl]
subdir('credentials')

# All but main(), for the unit tests and fuzzers too.
egress_includes = include_directories('.')
egress = declare_dependency(
    link_with: static_library(
        'egress', egress_sources, include_directories: egress_includes, dependencies: egress_dependencies,
    ),
    include_directories: egress_includes,
    dependencies: egress_dependencies,
)
