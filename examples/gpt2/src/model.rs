//! GPT-2, written for one device of a `pmap` that shards the vocabulary.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use traxis::prelude::*;
use traxis::{files, nn};

/// A dense layer, or the scale and shift of a layer norm.
#[derive(Tree)]
struct Affine {
    weight: Array,
    bias: Array,
}

impl Affine {
    fn dense(&self, x: Array) -> Array {
        x.matmul(&self.weight) + &self.bias
    }

    fn norm(&self, x: &Array, epsilon: f64) -> Array {
        nn::standardize(x, -1, epsilon) * &self.weight + &self.bias
    }
}

#[derive(Tree)]
struct Block {
    attention_norm: Affine,
    attention_in: Affine,
    attention_out: Affine,
    mlp_norm: Affine,
    mlp_in: Affine,
    mlp_out: Affine,
}

/// The keys and values of each block, as `[position, head, width]`.
pub type Cache = Vec<[Array; 2]>;

#[derive(Tree)]
pub struct Model {
    /// `[shard, row, width]`. The rows after the last token's are padding.
    embedding: Array,
    positions: Array,
    blocks: Vec<Block>,
    final_norm: Affine,
    #[tree(static)]
    vocabulary: usize,
    #[tree(static)]
    heads: usize,
    #[tree(static)]
    epsilon: f64,
    /// The token that ends a text.
    #[tree(static)]
    pub end: Option<i64>,
}

impl Model {
    /// Reads a folder in the layout of Hugging Face, with the vocabulary cut into `shards`.
    pub fn load(folder: &Path, shards: usize) -> Result<Self> {
        let config: serde_json::Value =
            serde_json::from_slice(&std::fs::read(folder.join("config.json"))?)?;
        ensure!(
            config["model_type"] == "gpt2" && config["activation_function"] == "gelu_new",
            "config.json does not describe GPT-2 with the activation gelu_new"
        );
        let number = |key: &str| config[key].as_f64().context(format!("config.json has no {key}"));

        let arrays = files::load_named(folder.join("model.safetensors"))?;
        let array = |name: &str| {
            let found = arrays.get(name).or_else(|| arrays.get(&format!("transformer.{name}")));
            found.map(|x| x.astype(DType::F32)).context(format!("the weights have no {name}"))
        };
        let affine = |name: &str| -> Result<Affine> {
            let (weight, bias) = (format!("{name}.weight"), format!("{name}.bias"));
            Ok(Affine { weight: array(&weight)?, bias: array(&bias)? })
        };
        let block = |index: usize| -> Result<Block> {
            Ok(Block {
                attention_norm: affine(&format!("h.{index}.ln_1"))?,
                attention_in: affine(&format!("h.{index}.attn.c_attn"))?,
                attention_out: affine(&format!("h.{index}.attn.c_proj"))?,
                mlp_norm: affine(&format!("h.{index}.ln_2"))?,
                mlp_in: affine(&format!("h.{index}.mlp.c_fc"))?,
                mlp_out: affine(&format!("h.{index}.mlp.c_proj"))?,
            })
        };

        let table = array("wte.weight")?;
        let &[vocabulary, width] = table.shape() else { anyhow::bail!("wte is not a matrix") };
        let rows = vocabulary.div_ceil(shards);
        let padded = table.pad(&[(0, shards * rows - vocabulary), (0, 0)]);
        Ok(Self {
            embedding: padded.reshape([shards, rows, width]),
            positions: array("wpe.weight")?,
            blocks: (0..number("n_layer")? as usize).map(block).collect::<Result<_>>()?,
            final_norm: affine("ln_f")?,
            vocabulary,
            heads: number("n_head")? as usize,
            epsilon: number("layer_norm_epsilon")?,
            end: config["eos_token_id"].as_i64(),
        })
    }

    /// Each device has its own rows of the embedding, and a copy of everything else.
    pub fn axes() -> MapAxes {
        MapAxes::all(None).with("embedding", 0)
    }

    /// An empty cache for a text of `length` tokens.
    pub fn cache(&self, length: usize) -> Result<Cache> {
        let (context, width) = (self.positions.shape()[0], self.positions.shape()[1]);
        ensure!(length <= context, "the text would have {length} tokens, but {context} fit");
        let empty = zeros([length, self.heads, width / self.heads], DType::F32);
        Ok(vec![[empty.clone(), empty]; self.blocks.len()])
    }

    /// The likeliest token to follow `tokens`, which stand from position `start` on, and the cache
    /// with them in it.
    pub fn step(&self, cache: Cache, tokens: Array, start: Array) -> (Array, Cache) {
        let (count, rows) = (tokens.size(), self.embedding.shape()[0]);
        let own_tokens = axis_index("shard") * rows + arange(rows);
        let places = &start + arange(count);

        // One shard has each token's row, and the others add zeros.
        let is_own = tokens.floor_div(rows).eq(axis_index("shard")).expand_dims(-1);
        let embedded = psum(select(is_own, self.embedding.take(&tokens % rows, 0), 0), "shard");
        let mut x = embedded + self.positions.take(&places, 0);

        let mut updated = Cache::new();
        for (block, [keys, values]) in self.blocks.iter().zip(cache) {
            let all = block.attention_in.dense(block.attention_norm.norm(&x, self.epsilon));
            let [query, key, value] =
                all.split_n(-1).map(|part| part.reshape((count, self.heads, -1)));
            let (keys, values) = (keys.at(&places).set(key), values.at(&places).set(value));
            let is_seen = arange(keys.shape()[0]).le(places.expand_dims(-1));
            let attended = nn::dot_product_attention(query, &keys, &values, is_seen);
            x += block.attention_out.dense(attended.reshape(x.shape()));

            let hidden = block.mlp_in.dense(block.mlp_norm.norm(&x, self.epsilon));
            x += block.mlp_out.dense(nn::gelu(hidden));
            updated.push([keys, values]);
        }

        // The shard is major in the index, so the index is the token. Only each shard's best
        // score and its row pass between devices.
        let logits = self.embedding.matmul(self.final_norm.norm(&x.slice(s![-1]), self.epsilon));
        let logits = select(own_tokens.lt(self.vocabulary), logits, f32::NEG_INFINITY);
        (pargmax(logits, KeepDims(("shard", 0))), updated)
    }
}
