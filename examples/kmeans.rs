//! Reduces an image to a few colours by k-means, written for one pixel and one colour.
//!
//! `cargo run --release --example kmeans -- [PHOTO.png] [--colours 8] [--out kmeans.png]`

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;
use indicatif::ProgressIterator;
use traxis::prelude::*;
use traxis::random;

const MAX_ROUNDS: usize = 100;

/// Reduces an image to a few colours by k-means.
#[derive(Parser)]
struct Options {
    /// A PNG file [default: a generated picture]
    image: Option<PathBuf>,
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=256))]
    colours: u16,
    #[arg(long, default_value = "kmeans.png")]
    out: PathBuf,
}

/// One round of Lloyd's algorithm: the colour's next value, the pixel's label, and the mean error.
fn round(colour: Array, pixel: Array) -> (Array, Array, Array) {
    let distance = (&pixel - &colour).square().sum(..);
    let label = pargmin(&distance, "colour");
    let is_mine = label.eq(axis_index("colour"));
    let mean = pixel.average(&is_mine, "pixel");
    let error = pmean(pmin(distance, "colour"), "pixel");
    (select(is_mine.any("pixel"), mean, colour), label, error)
}

/// k-means++: each colour is a pixel, drawn by its squared distance from the colours before it.
fn first_palette(pixels: &Array, count: usize) -> Array {
    let draw = |distances: Array, key: Array| {
        let colour = pixels.take(random::categorical(key, distances.log(), 0, []), 0);
        (distances.minimum((pixels - &colour).square().sum(1)), colour)
    };
    scan(draw, full([pixels.shape()[0]], f32::MAX), random::split(random::key(0), count)).1
}

/// The palette for an image of `[row, column, channel]`, and each pixel's index in it.
fn quantise(image: &Array, count: usize) -> Result<(Array, Array)> {
    let round = vmap(round).axis_name("pixel").in_axes((None, 0)).out_axes((None, 0, None));
    let round = jit(vmap(round).axis_name("colour").in_axes((0, None)).out_axes((0, None, None)));

    let pixels = image.reshape([-1, 3]).astype(DType::F32);
    let (mut palette, mut labels) = (first_palette(&pixels, count), Array::from(0));
    let mut error = f32::INFINITY;
    for _ in (0..MAX_ROUNDS).progress() {
        let (before, after);
        (palette, labels, after) = round.try_call((palette, &pixels))?;
        (before, error) = (error, after.item()?);
        if error >= 0.9999 * before {
            break;
        }
    }
    println!("RMS error {:.1} of 255", (error / 3.0).sqrt());
    Ok((palette.round().astype(DType::U8), labels.reshape(&image.shape()[..2]).astype(DType::U8)))
}

fn ripples() -> Array {
    let [y, x] = meshgrid([linspace(-3, 3, 384), linspace(-4, 4, 512)]);
    let waves = [(2 * x.hypot(&y)).sin(), (&x + y.cos()).sin(), (0.5 * x * y).cos()];
    (127.5 * (stack(waves, -1) + 1)).astype(DType::U8)
}

fn read_png(file: impl BufRead + Seek) -> Result<Array> {
    let mut decoder = png::Decoder::new(file);
    decoder.set_transformations(png::Transformations::normalize_to_color8());
    let mut reader = decoder.read_info()?;
    let mut bytes = vec![0; reader.output_buffer_size().context("the image is too large")?];
    let frame = reader.next_frame(&mut bytes)?;
    let shape = [frame.height as usize, frame.width as usize, frame.color_type.samples()];
    let channels = if shape[2] < 3 { [0, 0, 0] } else { [0, 1, 2] };
    Ok(Array::from_shape_vec(shape, bytes).take(channels, -1))
}

fn write_png(file: impl Write, palette: &Array, labels: &Array) -> Result<()> {
    let mut encoder = png::Encoder::new(file, labels.shape()[1] as u32, labels.shape()[0] as u32);
    encoder.set_color(png::ColorType::Indexed);
    encoder.set_palette(palette.to_vec::<u8>()?);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&labels.to_vec::<u8>()?)?;
    Ok(writer.finish()?)
}

fn main() -> Result<()> {
    let options = Options::parse();
    let image = match &options.image {
        Some(path) => read_png(BufReader::new(File::open(path)?))?,
        None => ripples(),
    };
    let (palette, labels) = quantise(&image, options.colours.into())?;
    write_png(BufWriter::new(File::create(&options.out)?), &palette, &labels)?;
    println!("wrote {}", options.out.display());
    Ok(())
}

#[test]
fn recovers_the_colours_under_noise() -> Result<()> {
    let stripes = Array::from([[200u8, 30, 30], [30, 200, 30], [90, 90, 220]]).repeat(4, 0);
    let noise = Array::from([[[-9]], [[9]]]).tile([4, 1, 1]);
    let (palette, labels) = quantise(&(&stripes + noise), 3)?;

    let mut file = Vec::new();
    write_png(&mut file, &palette, &labels)?;
    assert_eq!(read_png(std::io::Cursor::new(file))?, stripes.broadcast_to([8, 12, 3]));
    Ok(())
}
