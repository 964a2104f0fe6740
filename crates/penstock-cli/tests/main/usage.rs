//! What the command line says when there is no server to ask.

use tempfile::TempDir;
use tokio::net::TcpSocket;

use crate::harness::{Ended, Process, penstock};

/// Runs a command against a port that is this test's own, and refuses connections.
fn without_server(args: &[&str]) -> Ended {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let (folder, url) =
        (TempDir::new().unwrap(), format!("http://{}", socket.local_addr().unwrap()));
    let mut command = penstock(folder.path(), args);
    Process::spawn(command.env("PENSTOCK_URL", url).env("PENSTOCK_TOKEN", "hunter2")).finish()
}

#[test]
fn a_missing_server_is_named_with_what_to_do() {
    let phrases = ["cannot reach Penstock at http://127.0.0.1:", "penstock serve"];
    without_server(&["consume", "s"]).failed(1, &phrases);
}

#[test]
fn wrong_usage_exits_with_2_and_names_the_cause() {
    for (line, cause) in [
        ("sub create s", "--topics"),
        ("topic create t --retention 7", "not a duration"),
        ("topic create t --max-bytes lots", "not a size"),
        ("topic update t", "nothing to change"),
        ("sub update s --filter true --clear filter", "--filter cannot go with --clear"),
        ("topic list --url 127.0.0.1", "must begin with http://"),
        ("publish t 1 --key k --delay 1s", "--delay"),
        ("publish t 1 --header a/b=c", "header name"),
        ("consume s --count 0", "--count"),
        ("restore b --data d --postgres postgres:///bus", "two different buses"),
    ] {
        without_server(&line.split(' ').collect::<Vec<_>>()).failed(2, &[cause]);
    }
}

#[test]
fn input_that_cannot_be_read_is_named() {
    without_server(&["publish", "t", "{id: 7}"]).failed(1, &["not JSON", "quote it"]);
    without_server(&["publish", "t", "--file", "."]).failed(1, &["cannot read ."]);
    without_server(&["topic", "create", "t", "--schema", "a\x1b[2J"]).failed(1, &[r"a\u001b[2J"]);
}

#[test]
fn help_does_not_show_the_token() {
    let help = without_server(&["topic", "list", "--help"]).succeeded().stdout;
    assert!(help.contains("PENSTOCK_TOKEN") && !help.contains("hunter2"), "{help}");
}

#[test]
fn completions_are_written_for_each_shell_and_work_in_bash() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        assert!(without_server(&["completions", shell]).succeeded().stdout.contains("dry-run"));
    }
    let script = without_server(&["completions", "bash"]).stdout
        + r#"COMP_WORDS=(penstock dlq red) COMP_CWORD=2; _penstock penstock red dlq; echo $COMPREPLY"#;
    let mut bash = Process::spawn(&mut std::process::Command::new("bash"));
    std::io::Write::write_all(bash.stdin(), script.as_bytes()).unwrap();
    assert_eq!(bash.finish().succeeded().stdout, "redirect\n");
}
