"""Each tool's everyday job: a shell script for an empty folder, and what it prints last."""

PROGRAM = r"""cat >a.c <<E
#include <stdio.h>
#include <stdlib.h>
int main(void) { int *p = malloc(4); *p = 42; printf("%d\n", *p); free(p); }
E
"""
JAVA = """mkdir -p src
echo 'class A { public static void main(String[] a) { System.out.println(42); } }' >src/A.java
"""

JOBS = {
    "ant": (JAVA + """
        echo '<project default="c"><target name="c">
            <javac srcdir="src" destdir="."/></target></project>' >build.xml
        ant -q; java A""", "42"),
    "asan": (PROGRAM + "gcc -fsanitize=address a.c; ./a.out", "42"),
    "automake": (PROGRAM + """
        echo 'AC_INIT(a,1) AM_INIT_AUTOMAKE(foreign) AC_PROG_CC AC_CONFIG_FILES(Makefile) AC_OUTPUT' |
            tr ' ' '\\n' >configure.ac
        echo 'bin_PROGRAMS = a' >Makefile.am; autoreconf -i; ./configure; make; ./a""", "42"),
    "bundler": ("""echo 'gem "json"' >Gemfile; bundle config set path ~/gems; bundle install --local
        bundle exec ruby -rjson -e 'puts JSON.parse("[42]")'""", "42"),
    "cargo": ("cargo init -q --name a --vcs none; cargo run -q --offline", "Hello, world!"),
    "chromium": ("""echo '<script>document.write(6*7)</script>' >a.html
        chromium --headless --no-sandbox --dump-dom a.html | grep -o 42""", "42"),
    "cmake": (PROGRAM + r"""printf 'project(a C)\nadd_executable(a a.c)\n' >CMakeLists.txt
        cmake -G Ninja -B b; cmake --build b; b/a""", "42"),
    "composer": ("""echo '{"autoload": {"files": ["f.php"]}}' >composer.json
        echo '<?php echo 42;' >f.php
        composer dump-autoload; php vendor/autoload.php""", "42"),
    "emacs": ("""echo '(princ 42)' >a.el; emacs --batch -f batch-byte-compile a.el
        emacs --batch -l ./a.elc""", "42"),
    "eslint": ("""echo 'export default [{rules: {semi: 2}}]' >eslint.config.mjs; echo 'f()' >a.js
        eslint --fix a.js; cat a.js""", "f();"),
    "fontconfig": ("fc-match monospace family", "DejaVu Sans Mono"),
    "gdb": (PROGRAM + "gcc -g a.c; gdb -batch -ex 'b main' -ex run -ex 'p $_inferior * 42' a.out",
            "$1 = 42"),
    "ghostscript": ("""echo '/Helvetica 20 selectfont 9 9 moveto (42) show showpage' >a.ps; ps2pdf a.ps
        gs -q -sDEVICE=txtwrite -o - a.pdf""", "42"),
    "git": ("""git init -q; git -c user.name=a -c user.email=a@a commit --allow-empty -m 42
        git log --format=%s""", "42"),
    "go": ("""echo 'package main; import "fmt"; func main() { fmt.Println(42) }' >a.go; go run a.go""", "42"),
    "graphviz": ("echo 'digraph { a -> b }' | dot -Tpng | head -c4 | tail -c3", "PNG"),
    "imagemagick": ("convert -size 42x20 -font DejaVu-Sans label:a a.png; identify -format %w a.png", "42"),
    "java": (JAVA + "javac -d . src/A.java; jar cfe a.jar A A.class; java -jar a.jar", "42"),
    "jest": ("""echo {} >package.json; echo 'test("a", () => expect(1).toBe(1))' >a.test.js
        jest --json | jq .numPassedTests""", "1"),
    "jq": ("echo '[40, 2]' | jq add", "42"),
    "latex": (r"""printf '%s' '\documentclass{article}\begin{document}42\end{document}' >a.tex
        pdflatex -interaction=batchmode a.tex; head -c4 a.pdf""", "%PDF"),
    "man": ("man -w git; man git | grep -om1 'stupid content tracker'", "stupid content tracker"),
    "maven": ("""mkdir -p src/main/resources; echo 42 >src/main/resources/a
        cp -rL /usr/share/maven-repo ~/repo
        echo '<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>a</artifactId>
            <version>1</version></project>' >pom.xml
        version=$(ls ~/repo/org/apache/maven/plugins/maven-resources-plugin | head -1)
        plugin=org.apache.maven.plugins:maven-resources-plugin:$version
        mvn -q -o -Dmaven.repo.local=$HOME/repo $plugin:resources
        echo; cat target/classes/a""", "42"),
    "mercurial": ("hg init; touch a; hg commit -Am 42 -u a; hg log -T '{desc}'", "42"),
    "npm": ("""echo '{"scripts": {"test": "echo 42"}}' >package.json
        npm install --offline; npm -s test""", "42"),
    "php": ("""php -r 'echo ctype_digit("1") ? mb_strlen("äö") : 0;'""", "2"),
    "postgresql": ("""PATH=$(echo /usr/lib/postgresql/*/bin):$PATH; initdb -N ~/d
        pg_ctl -D ~/d -o "-k $HOME -h ''" -l log start; psql -h ~ -Atc 'select 42' postgres >out
        pg_ctl -D ~/d stop; cat out""", "42"),
    "prettier": ("echo 'f( 1 )' >a.js; prettier a.js", "f(1);"),
    "pytest": ("echo 'def test_a(): pass' >test_a.py; pytest-3 -q | grep -o '1 passed'", "1 passed"),
    "r": ("Rscript -e 'cat(sum(40, 2))'", "42"),
    "redis": ("""redis-server --port 0 --unixsocket s --daemonize yes --pidfile p
        until redis-cli -s s incrby n 42 >out; do sleep 0.1; done
        redis-cli -s s shutdown nosave; cat out""", "42"),
    "sqlite": ("""sqlite3 a.db 'pragma journal_mode=wal; create table t(a); insert into t values(42)'
        sqlite3 a.db 'select a from t' """, "42"),
    "strace": ("strace -fo out -e write sh -c '/bin/echo 42'; grep -c 'write(1' out", "1"),
    "typescript": ("echo 'const a: number = 42; console.log(a)' >a.ts; tsc a.ts; node a.js", "42"),
    "valgrind": (PROGRAM + "gcc -g a.c; valgrind -q --error-exitcode=1 ./a.out", "42"),
    "venv": ("python3 -m venv --without-pip v; v/bin/python -c 'print(42)'", "42"),
    "vim": ("""echo 41 >a
        vim --not-a-term -c 'if !&compatible | s/1/2/ | endif' -c wq a >/dev/null; cat a""", "42"),
    "vite": ("""echo '<script type=module src=a.js></script>' >index.html; echo 'alert(42)' >a.js
        vite build; grep -oh 'alert(42)' dist/assets/*""", "alert(42)"),
    "xmllint": ("""echo '<!DOCTYPE para PUBLIC "-//OASIS//DTD DocBook XML V4.5//EN" "x">
            <para>42</para>' >a.xml
        xmllint --nonet --valid --xpath 'string(/para)' a.xml""", "42"),
    "yarn": ("""mkdir d; echo '{"name": "d", "version": "1.0.0"}' >d/package.json
        echo 'console.log(42)' >d/index.js
        echo {} >package.json; yarn --offline add file:./d; node -e 'require("d")'""", "42"),
}
