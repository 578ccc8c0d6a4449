//! Tests of `--help`, `man` and `completions`.

use treewake_testkit::Lab;

use crate::support::run;
use crate::talk::has;

#[test]
fn every_command_has_an_example_and_is_in_the_page_and_the_completions() {
    let lab = Lab::empty();
    let overview = run(&lab, &["--help"]).out;
    let listed = overview.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names: Vec<_> =
        listed.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help").collect();
    assert_eq!(names.len(), 27, "{overview}");
    let page = run(&lab, &["man"]).out;
    let scripts = ["bash", "zsh", "fish"].map(|shell| run(&lab, &["completions", shell]).out);
    for name in names {
        let help = run(&lab, &[name, "--help"]).out;
        assert!(
            help.split_once("Example").is_some_and(|(_, example)| example.contains(&format!("treewake {name}"))),
            "{help}"
        );
        assert!(
            page.contains(&format!(".SS {name}\n")) && scripts.iter().all(|script| script.contains(name)),
            "{name}"
        );
    }
    std::fs::write(lab.root.join("script"), &scripts[0])
        .and_then(|()| std::fs::write(lab.root.join("page"), page))
        .expect("files");
    let complete =
        "source ./script; COMP_WORDS=(treewake se); COMP_CWORD=1; _treewake treewake se treewake; echo ${COMPREPLY[@]}";
    assert_eq!(lab.sh(complete), b"seal\n");
    if has("groff") {
        assert_eq!(String::from_utf8_lossy(&lab.sh("groff -man -ww -z page 2>&1")), "");
    }
}
