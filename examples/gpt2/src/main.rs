//! Continues a text greedily with GPT-2.

mod hub;
mod model;

use std::io::{self, Write};
use std::time::Instant;

use anyhow::{Context, Error, Result, ensure};
use clap::Parser;
use model::Model;
use traxis::prelude::*;

/// Continues a text greedily with GPT-2.
#[derive(Parser)]
struct Options {
    /// The start of the text
    prompt: String,
    /// The most tokens to add
    #[arg(long, default_value_t = 40)]
    tokens: usize,
    /// A name on Hugging Face, or a folder with config.json, tokenizer.json and model.safetensors
    #[arg(long, default_value = "distilbert/distilgpt2")]
    model: String,
    /// cpu, gpu or reference [default: $TRAXIS_DEVICE, or cpu]
    #[arg(long)]
    device: Option<Device>,
    /// The number of logical devices that share the vocabulary
    #[arg(long, default_value_t = 2)]
    shards: usize,
    /// Print the kernels of one decoding step instead
    #[arg(long)]
    plan: bool,
    /// Print the time of each of those kernels instead
    #[arg(long)]
    profile: bool,
    /// Print the new tokens' ids and the speed as JSON instead of the text
    #[arg(long)]
    json: bool,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let devices = options.device.unwrap_or_default().logical(options.shards)?;
    let folder = hub::folder(&options.model)?;
    let tokenizer = tokenizers::from_file(folder.join("tokenizer.json")).map_err(Error::msg)?;
    let encoded = tokenizer.encode(options.prompt.as_str(), &Default::default()).wait();
    let prompt = encoded.map_err(Error::msg)?[0].ids().to_vec();
    ensure!(!prompt.is_empty(), "the prompt is empty");

    let model = Model::load(&folder, devices.len()).context(format!("in {}", folder.display()))?;
    let model = shard(&model, &devices, Model::axes());
    let mut cache = replicate(&model.cache(prompt.len().saturating_add(options.tokens))?, &devices);
    let step = pmap(Model::step).axis_name("shard").devices(&devices);
    let step = jit(step.in_axes((Model::axes(), None, None, None)).out_axes(None));
    let mut out = io::stdout().lock();
    let one_token = (&model, &cache, Array::from([0]), 0);
    if options.plan {
        return Ok(writeln!(out, "{}", step.plan(one_token)?)?);
    } else if options.profile {
        return Ok(writeln!(out, "{}", step.profile(one_token)?)?);
    }

    // The first call takes the whole prompt, and each later one the token before it.
    let (mut tokens, mut start) = (Array::from(prompt.clone()).astype(DType::I32), 0);
    let mut text = tokenizer.decode_stream(prompt, Default::default());
    let (mut ids, mut times) = (Vec::new(), Vec::new());
    if !options.json {
        write!(out, "{}", options.prompt)?;
    }
    while ids.len() < options.tokens && (ids.is_empty() || ids.last() != model.end.as_ref()) {
        let count = tokens.size();
        (tokens, cache) = step.try_call((&model, cache, tokens, start))?;
        start += count;
        let id = tokens.item::<i32>()?;
        ids.push(i64::from(id));
        times.push(Instant::now());
        if !options.json {
            write!(out, "{}", text.step(&[id as u32]).map_err(Error::msg)?.unwrap_or_default())?;
            out.flush()?;
        }
    }

    // The first two calls compile.
    let speed = match &times[..] {
        [_, second, .., last] => Some((times.len() - 2) as f64 / (*last - *second).as_secs_f64()),
        _ => None,
    };
    if options.json {
        writeln!(out, "{}", serde_json::json!({ "ids": ids, "tokens_per_second": speed }))?;
    } else {
        writeln!(out)?;
        speed.inspect(|speed| eprintln!("{speed:.1} tokens per second on {}", devices[0]));
    }
    Ok(())
}
