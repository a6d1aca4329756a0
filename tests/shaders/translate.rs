//! Translates each shader in the folder `TRAXIS_GPU_SHADERS` to SPIR-V, MSL and HLSL, as wgpu does
//! for Vulkan, Metal and DirectX 12. One machine can run only one of the three.

use std::fs;

use anyhow::{Context, Result, anyhow, ensure};
use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use rayon::prelude::*;

fn translate(text: &str) -> Result<()> {
    let module = naga::front::wgsl::parse_str(text).map_err(|x| anyhow!(x.emit_to_string(text)))?;
    let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module)?;
    let options = spv::Options { lang_version: (1, 3), ..Default::default() };
    spv::write_vec(&module, &info, &options, None).context("SPIR-V")?;
    // Only Vulkan offers f64.
    if text.starts_with("enable wgpu_f64;") {
        return Ok(());
    }
    let options = msl::Options { lang_version: (2, 3), ..Default::default() };
    let (_, entries) =
        msl::write_string(&module, &info, &options, &Default::default()).context("MSL")?;
    entries.entry_point_names.into_iter().try_for_each(|name| name.map(drop)).context("MSL")?;

    let options = hlsl::Options { shader_model: hlsl::ShaderModel::V6_0, ..Default::default() };
    let pipeline = hlsl::PipelineOptions::default();
    let entries = hlsl::Writer::new(String::new(), &options, &pipeline).write(&module, &info, None);
    let names = entries.context("HLSL")?.entry_point_names;
    names.into_iter().try_for_each(|name| name.map(drop)).context("HLSL")
}

#[test]
fn every_shader_translates() -> Result<()> {
    let folder = std::env::var("TRAXIS_GPU_SHADERS").context("TRAXIS_GPU_SHADERS")?;
    let files = fs::read_dir(&folder)?.map(|file| Ok(file?.path())).collect::<Result<Vec<_>>>()?;
    ensure!(!files.is_empty(), "{folder} has no shaders");
    files.par_iter().try_for_each(|path| {
        translate(&fs::read_to_string(path)?).with_context(|| path.display().to_string())
    })
}
