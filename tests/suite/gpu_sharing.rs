//! The user's own wgpu devices and buffers, and arrays that are larger than one binding.

use anyhow::Result;
use fastrand::Rng;
use traxis::prelude::*;
use traxis::wgpu::util::DeviceExt;
use traxis::wgpu::{self, BufferUsages as Usage};

use crate::support::*;

cases!(
    buffers_are_shared_without_a_copy,
    a_call_reads_a_shared_buffer_before_later_writes,
    a_shared_buffer_is_never_written_or_reused,
    a_buffer_that_does_not_fit_is_refused,
    arrays_span_several_bindings,
    an_array_spans_the_bindings_of_the_adapter,
);

/// A device of the user's own, if the default device is a GPU.
fn own_device(required_limits: wgpu::Limits) -> Result<Option<Device>> {
    if !Device::default().is_gpu() {
        assert!(Device::default().wgpu().is_none());
        return Ok(None);
    }
    let options = wgpu::InstanceDescriptor::new_without_display_handle();
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        flags: wgpu::InstanceFlags::empty(),
        ..options
    });
    let adapter = ready(instance.request_adapter(&Default::default()))?;
    let request = wgpu::DeviceDescriptor { required_limits, ..Default::default() };
    let (device, queue) = ready(adapter.request_device(&request))?;
    let own = Device::from_wgpu(&device, &queue)?;
    assert_eq!(Device::from_wgpu(&device, &queue)?, own);
    Ok(Some(own))
}

/// wgpu's futures are ready at once, except in a browser.
fn ready<T>(future: impl Future<Output = T>) -> T {
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    let std::task::Poll::Ready(value) = std::pin::pin!(future).poll(&mut context) else { panic!() };
    value
}

fn buffer(device: &Device, elements: &[i32], usage: Usage) -> wgpu::Buffer {
    let contents = bytemuck::cast_slice(elements);
    let request = wgpu::util::BufferInitDescriptor { label: None, contents, usage };
    device.wgpu().unwrap().0.create_buffer_init(&request)
}

const SHARED: Usage = Usage::STORAGE.union(Usage::COPY_SRC).union(Usage::COPY_DST);

fn buffers_are_shared_without_a_copy() -> Result<()> {
    let Some(own) = own_device(Default::default())? else { return Ok(()) };
    let (device, queue) = own.wgpu().unwrap();
    // The second length ends part-way through a vector.
    for length in [8, 7] {
        let input = buffer(&own, &Vec::from_iter(0..length), SHARED);
        let before = own.allocated_bytes();
        let x = Array::from_wgpu(&input, [length as usize], DType::I32, &own);
        assert_eq!((x.to_wgpu()?, own.allocated_bytes()), (input.clone(), before));
        assert_elements(x.sum(..), [length * (length - 1) / 2]);

        queue.write_buffer(&input, 0, &100i32.to_le_bytes());
        let (result, copy) = ((&x * 2).flip(0).to_wgpu()?, buffer(&own, &[0; 8], SHARED));
        let mut encoder = device.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(&result, 4 * (length as u64 - 2), &copy, 0, 8);
        queue.submit([encoder.finish()]);
        assert_elements(Array::from_wgpu(&copy, [3], DType::I32, &own), [2, 200, 0]);
    }
    assert_error(own.logical(2), &["from_wgpu"]);
    Ok(())
}

fn a_call_reads_a_shared_buffer_before_later_writes() -> Result<()> {
    let Some(own) = own_device(Default::default())? else { return Ok(()) };
    let input = buffer(&own, &[0; 4], SHARED);
    let x = Array::from_wgpu(&input, [4], DType::I32, &own);
    let double = |value: i32| {
        own.wgpu().unwrap().1.write_buffer(&input, 0, &value.to_le_bytes());
        (&x * 2).slice(s![0])
    };
    assert_elements(stack([1, 2, 3].map(double), 0), [2, 4, 6]);
    Ok(())
}

fn a_shared_buffer_is_never_written_or_reused() -> Result<()> {
    let Some(own) = own_device(Default::default())? else { return Ok(()) };
    let x = Array::from([5; 64]).to(&own);
    let shared = [buffer(&own, &[6; 64], SHARED), (&x + 1).to_wgpu()?];
    for buffer in &shared {
        let array = || Array::from_wgpu(buffer, [64], DType::I32, &own);
        assert_elements(array().at(Array::from([0])).set(0).sum(..), [378]);
        (&x * 9).wait()?;
        assert_elements(array(), [6; 64]);
    }
    Ok(())
}

fn a_buffer_that_does_not_fit_is_refused() -> Result<()> {
    let Some(own) = own_device(Default::default())? else { return Ok(()) };
    let (good, other) = (buffer(&own, &[1; 4], SHARED), Device::default());
    let vertices = buffer(&own, &[1; 4], Usage::VERTEX);
    assert_error(Array::from_wgpu(&good, [5], DType::I32, &own).wait(), &["20 bytes", "has 16"]);
    assert_error(Array::from_wgpu(&vertices, [4], DType::I32, &own).wait(), &["STORAGE"]);
    assert_error(Array::from_wgpu(&good, [4], DType::I32, &other).wait(), &["refused"]);
    assert_error(Array::from_wgpu(&good, [4], DType::I32, &Device::cpu()).wait(), &["only a GPU"]);
    assert_error(Array::from([1]).to(&Device::cpu()).to_wgpu(), &["only a GPU"]);
    assert_elements(Array::from_wgpu(&good, [4], DType::I32, &own) + 1, [2; 4]);
    assert_elements(Array::from([1]) + 1, [2]);
    Ok(())
}

fn arrays_span_several_bindings() -> Result<()> {
    let limits = wgpu::Limits { max_storage_buffer_binding_size: 20_000, ..Default::default() };
    let Some(own) = own_device(limits)? else { return Ok(()) };
    let functions: [fn(&[Array]) -> Array; 9] = [
        |x| &x[0] * 2 + &x[1],
        |x| x[0].slice(s![3.., 1..]).t() + 1,
        |x| x[0].sum(0) + x[1].argmax(0),
        |x| x[0].argmin(..) + x[1].max(1),
        |x| x[0].at(x[1].slice(s![.., 0]) * 16 + 48).get(),
        |x| x[0].matmul(x[1].t().slice(s![.., ..60])),
        |x| x[0].at(Array::from([99, 2])).add(x[1].slice(s![..2])),
        |x| x[0].cumsum(1),
        |x| x[0].sort(1),
    ];
    let mut rng = Rng::with_seed(4);
    let inputs = [0; 2].map(|_| small(&mut rng, DType::I32, &[100, 72]));
    let paged = inputs.each_ref().map(|x| x.to(&own));
    for function in functions {
        let actual = jit(|x: Vec<Array>| function(&x)).try_call(&paged[..])?;
        check_same(&actual, &on_reference(function, &inputs)?)?;
    }
    check_same(&paged[0].slice(s![50..60]), &inputs[0].slice(s![50..60]))?;
    assert_error(paged[0].to_wgpu(), &["several buffers"]);

    assert_eq!(own.max_array_bytes(), Some(4 * 16_384));
    let largest = Array::from(vec![1; 16_384]).to(&own);
    assert_elements((&largest + 1).sum(..), [32_768]);
    assert_error((&largest + largest.flip(0)).wait(), &["12 bindings", "Device::cpu()"]);
    assert_error(Array::from(vec![1; 16_385]).to(&own).wait(), &["limit", "Device::cpu()"]);
    Ok(())
}

fn an_array_spans_the_bindings_of_the_adapter() -> Result<()> {
    let Some((device, _)) = Device::default().wgpu() else { return Ok(()) };
    let length = device.limits().max_storage_buffer_binding_size.min(1 << 31) as usize / 4 + 1000;
    let x = iota([length], 0, DType::I32);
    assert_elements(x.argmax(0), [length as i32 - 1]);
    assert_elements(x.slice(s![-1002..-998]), [1002, 1001, 1000, 999].map(|n| length as i32 - n));
    Ok(())
}
