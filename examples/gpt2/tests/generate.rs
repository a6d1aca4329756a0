//! Runs the program on the real weights, which the first run downloads.

use std::env;
use std::process::{Command, Output};

const PROMPT: &str = "The quickest way to learn a new language is";

fn gpt2(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_gpt2")).args(arguments).output().unwrap()
}

fn continuation(options: &[&str]) -> String {
    let output = gpt2(&[&[PROMPT, "--tokens", "12"], options].concat());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The expected tokens are those of transformers' greedy `generate`.
#[test]
fn continues_as_transformers_does() {
    let text = format!("{PROMPT} to learn it from the language itself.\n\n\n\n\n");
    assert_eq!(continuation(&["--device", "cpu"]), text);

    let ids = "[284,2193,340,422,262,3303,2346,13,198,198,198,198]";
    assert!(continuation(&["--device", "cpu", "--shards", "3", "--json"]).contains(ids));
    if env::var("TRAXIS_REQUIRE_GPU").is_ok_and(|value| value == "1")
        || traxis::Device::gpu().is_ok()
    {
        assert!(continuation(&["--device", "gpu", "--json"]).contains(ids));
    }
}

#[test]
fn refuses_a_folder_without_a_model() {
    for (model, message) in [("src", "src has no config.json"), ("./absent", "neither a folder")] {
        let output = gpt2(&[PROMPT, "--model", model]);
        assert!(!output.status.success());
        assert!(String::from_utf8_lossy(&output.stderr).contains(message));
    }
}
