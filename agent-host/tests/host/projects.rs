//! Projects that install real dependencies in the local sandbox, and pass their tests offline, with no flags.

use crate::support::*;

const PYTHON_TEST: (&str, &str) = ("tests/test_app.py", "import mock, six\ndef test_imports():\n    assert six.PY3\n");

fn node_project(manager: &str) -> World {
    let test = "node -e \"require('ms')('1s')\"";
    let package = json!({ "scripts": { "test": test }, "dependencies": { "ms": "2" }, "packageManager": manager });
    World::with_files(&[("package.json", &format!("{package:#}\n"))])
}

fn usual_projects() -> [(World, &'static str); 3] {
    let rust = [
        ("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\nitoa = '1'\n"),
        ("src/lib.rs", "#[test] fn works() { assert_eq!(itoa::Buffer::new().format(7), \"7\"); }"),
    ];
    let python = [
        ("pyproject.toml", "[project]\nname = 'app'\nversion = '1'\ndependencies = ['six']\n"),
        ("src/app/__init__.py", "import six\n"),
        (
            "tests/test_app.py",
            "import app, socket\ndef test_loopback():\n    socket.create_connection((s := socket.create_server(('127.0.0.1', 0))).getsockname())\n    socket.socketpair()\n",
        ),
    ];
    [
        (World::with_files(&rust), "cargo test"),
        (World::with_files(&python), "pytest"),
        (node_project("npm@10.9.0"), "npm test"),
    ]
}

#[track_caller]
fn assert_passes(world: &World, check: &str) {
    let ran = world.run(&Endpoint::script([shell(check), say("Done.")]), &["--verify", check]).ends("done");
    assert_eq!((ran.warnings(), &ran.result()["branch"]), (String::new(), &Value::Null), "{check}");
}

#[test]
#[ignore = "needs Python, Node and the package registries"]
fn rust_python_and_node_projects_need_no_flags() {
    usual_projects().iter().for_each(|(world, check)| assert_passes(world, check));
}

#[test]
#[ignore = "needs Python and its registry"]
fn a_python_application_that_cannot_be_built_is_set_up_by_pip_or_by_uv() {
    let manifest = "[project]\nname = 'app'\nversion = '1'\ndependencies = ['six']\n\
        [dependency-groups]\ndev = [{include-group = 'unit'}]\nunit = ['mock', 'pytest']\n";
    let world = World::with_files(&[("pyproject.toml", manifest), ("api/a.py", ""), ("web/b.py", ""), PYTHON_TEST]);
    assert_passes(&world, "pytest");
    succeed(world.program("sh").args(["-c", "python3 -m venv ../uv && ../uv/bin/pip install uv && ../uv/bin/uv lock"]));
    world.commit(&[]);
    assert_passes(&world, "uv run pytest && pytest");
}

#[test]
#[ignore = "needs Python and its registry"]
fn poetry_and_a_folder_of_requirements_are_understood() {
    let manifest = "[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\npython = '^3.11'\nsix = '*'\n\
        [tool.poetry.group.dev.dependencies]\nmock = '*'\npytest = '*'\n";
    assert_passes(&World::with_files(&[("pyproject.toml", manifest), PYTHON_TEST]), "poetry run pytest && pytest");
    let lists = [("requirements/base.txt", "six\n"), ("requirements/test.txt", "mock\n"), PYTHON_TEST];
    assert_passes(&World::with_files(&lists), "pytest");
}

#[test]
#[ignore = "needs Node and its registry"]
fn a_node_projects_own_package_manager_is_there_offline() {
    for (manager, version) in [("pnpm", "9.15.9"), ("yarn", "1.22.22"), ("yarn", "4.9.1")] {
        let check = format!("{manager} test && {manager} --version | grep ^{version}");
        assert_passes(&node_project(&format!("{manager}@{version}+sha1.0")), &check);
    }
}

#[test]
#[ignore = "needs root, to become a plain user, and Python, Node and the package registries"]
fn a_plain_user_can_run_them_too() {
    let home = std::env::var("HOME").unwrap();
    for (world, check) in usual_projects() {
        let server = HOST.replace("/debug/agent-host", "/debug/mcp-tools-server");
        succeed(world.program("cp").args([HOST, &server, &world.path("")]));
        succeed(world.program("chown").args(["-R", "65534:65534", &world.path("")]));
        // The user gets a home of their own that holds the toolchains, at the place where those were installed.
        let mut command = world.program("bwrap");
        command.args(["--dev-bind", "/", "/", "--perms", "0777", "--tmpfs", &home]);
        for toolchain in [".rustup", ".cargo/bin", ".pyenv", ".nvm"].map(|name| format!("{home}/{name}")) {
            command.args(["--perms", "0755", "--dir", &toolchain, "--ro-bind-try", &toolchain, &toolchain]);
        }
        let model =
            Endpoint::script([shell("id -u > who; mkdir -p /tmp/locked/in; chmod 0 /tmp/locked"), say("Done.")]);
        command.args(["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", &world.path("agent-host")]);
        command.args(["run", ".", "task", "--json", "--verify", check, "--base-url", &model.url()]);
        let ran = Running::start(&mut command).wait().ends("done");
        let who = world.git(&["-c", "safe.directory=*", "show", &format!("{}:who", ran.text("branch"))]);
        assert_eq!((who.as_str(), ran.warnings(), world.sandboxes().len()), ("65534", String::new(), 0), "{check}");
    }
}
