# Debian 12 has llhttp only as the sources that node-llhttp installs.
llhttp = dependency('libllhttp', required: false)
if not llhttp.found()
    llhttp_includes = include_directories('/usr/share/include/llhttp', is_system: true)
    llhttp = declare_dependency(
        link_with: static_library(
            'llhttp', '/usr/share/llhttp/api.c', '/usr/share/llhttp/http.c', '/usr/share/llhttp/llhttp.c',
            c_args: ['-w', '-DLLHTTP_STRICT_MODE=1'],
            include_directories: llhttp_includes,
        ),
        include_directories: llhttp_includes,
    )
endif

egress_sources = files('amend.c', 'control.c', 'downstream.c', 'listener.c', 'protocols.c', 'published.c', 'tunnel.c')
egress_dependencies = [
    lib, libssl, llhttp, dependency('libnghttp2', version: '>= 1.52'), dependency('libcares', version: '>= 1.18'),
]

# Each layer uses only earlier ones, and none uses the files of this folder.
subdir('io')
subdir('tls')
subdir('names')
subdir('message')
subdir('replies')
subdir('swap')
subdir('proxy')
subdir('dial')
subdir('dns')
subdir('http')
subdir('postgres')

# All but main(), for the unit tests and fuzzers too.
egress_includes = include_directories('.')
egress = declare_dependency(
    link_with: static_library(
        'egress', egress_sources, include_directories: egress_includes, dependencies: egress_dependencies,
    ),
    include_directories: egress_includes,
    dependencies: egress_dependencies,
)

executable('unitbox-egress', 'main.c', dependencies: egress, install: true, install_dir: helperdir)
