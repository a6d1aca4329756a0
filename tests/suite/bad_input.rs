//! Each mistake is an error that gives the user's line, the cause and the fix.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Result;
use traxis::prelude::*;

use crate::support::*;

cases!(
    operands_that_do_not_fit,
    mistakes_in_maps,
    mistakes_in_axis_names,
    tracers_have_no_values,
    failures_travel_with_values,
    failures_with_no_value_to_carry_them,
    mistakes_in_devices,
    sizes_past_the_limits,
    a_device_that_cannot_be_had,
);

fn matrix() -> Array {
    zeros([2, 3], DType::F32)
}

fn operands_that_do_not_fit() -> Result<()> {
    let (x, n) = (matrix(), Array::from([1, 2]));
    assert_error((&x + &n).wait(), &["f32[2,3]", "i32[2]", "broadcast"]);
    assert_error((&n + Array::from([1u32])).wait(), &["i32", "u32", "astype"]);
    assert_error((&n + (1i64 << 40)).wait(), &["1099511627776 does not fit i32"]);
    assert_error(jit(|n: Array, k: Array| n + k).try_call((&n, 1i64 << 40)), &["does not fit i32"]);
    assert_error((&x & x.clone()).wait(), &["integers or bool", "f32[2,3]"]);
    assert_error(select(&x, 1, 2).wait(), &["condition", "f32[2,3]"]);
    assert_error(x.sum(2).wait(), &["axis 2 is out of range", "f32[2,3]"]);
    assert_error(x.max([1, -1]).wait(), &["axis 1 is repeated"]);
    assert_error(x.reshape([4, -1]).wait(), &["f32[2,3]", "[4, -1]"]);
    assert_error(x.transpose([0]).wait(), &["every axis"]);
    assert_error(x.broadcast_to([3]).wait(), &["cannot broadcast f32[2,3]"]);
    assert_error(x.slice(s![.., 1..5]).wait(), &["1..5", "axis 1 of f32[2,3]"]);
    assert_error(zeros([300], DType::F32).argmax_as(0, DType::U8).wait(), &["300", "u8", "wider"]);
    assert_error(x.argmax_as(0, DType::F32).wait(), &["must be an integer"]);
    assert_error(x.to_vec::<i32>(), &["f32[2,3] as i32", "astype"]);
    assert_error(x.item::<f32>(), &["one element", "to_vec"]);
    assert_error(Array::from_shape_vec([2, 2], vec![1]).wait(), &["4 elements", "1 were"]);
    Ok(())
}

fn mistakes_in_maps() -> Result<()> {
    let (x, add) = (matrix(), |x: Array, y: Array| x + y);
    assert_error(
        vmap(add).in_axes((0, 1)).try_call((&x, &x)),
        &["input.0, f32[2,3], has 2", "input.1, f32[2,3], has 3", "`None`"],
    );
    assert_error(vmap(add).axis_size(5).try_call((&x, &x)), &["axis_size is 5", "has 2"]);
    assert_error(vmap(add).try_call((&x, 1.0)), &["in_axes", "input.1", "f32[]", "`None`"]);
    assert_error(
        vmap(add).in_axes(None).try_call((&x, &x)),
        &["no argument is mapped", "axis_size"],
    );
    assert_error(vmap(add).in_axes((0, 0, 0)).try_call((&x, &x)), &["3 axes", "2 parts"]);
    assert_error(
        vmap(add).in_axes(MapAxes::all(0).with("y", 1)).try_call((&x, &x)),
        &["no part called \"y\""],
    );
    assert_error(vmap(add).out_axes(2).try_call((&x, &x)), &["out_axes", "axis 2", "f32[3]"]);
    let pair = |x: Array| (psum(&x, "i"), x);
    assert_error(
        vmap(pair).out_axes(None).try_call(&x),
        &["output.1 differs between lanes", "psum"],
    );
    for count in [1, 2] {
        let devices = Device::default().logical(count)?;
        assert_error(
            pmap(pair).devices(devices).out_axes(None).try_call(&x),
            &["output.1 differs between lanes"],
        );
    }
    assert_error(vmap(|x| pargmax(x, "i")).try_call(x.slice(s![..0])), &["pargmax", "empty"]);
    Ok(())
}

fn mistakes_in_axis_names() -> Result<()> {
    let x = matrix();
    assert_error(psum(&x, "i").wait(), &["unbound axis name \"i\"", ".axis_name(\"i\")"]);
    assert_error(
        vmap(vmap(|x| psum(x, "j"))).axis_name("i").try_call(&x),
        &["\"j\"", "[\"i\"]", ".axis_name(\"j\")"],
    );
    assert_error(
        vmap(vmap(|x| psum(x, ["i", "j"]))).try_call(&x),
        &["\"j\"", "already stands for \"i\""],
    );
    assert_error(vmap(|x| psum(x, ["i", "i"])).try_call(&x), &["'i' is repeated"]);
    assert_error(
        vmap(vmap(|x: Array| x).axis_name("i")).axis_name("i").try_call(&x),
        &["\"i\" is repeated", "rename"],
    );
    assert_error(jit(|x: Array| x * axis_size("i")).try_call(&x), &["unbound axis name"]);
    assert_error(vmap(|_: Array| axis_index(0)).try_call(&x), &["names of maps"]);
    Ok(())
}

fn tracers_have_no_values() -> Result<()> {
    let x = matrix();
    assert_error(
        jit(|x: Array| x.to_vec::<f32>().map(|_| x)).try_call(&x),
        &["f32[2,3] is being traced", "select"],
    );
    assert_error(
        jit(|x: Array| if x == matrix() { x } else { -x }).try_call(&x),
        &["`==`", "select"],
    );
    assert_error(jit(|x: Array| x.to(&Device::cpu())).try_call(&x), &["before the call"]);

    let leaked = RefCell::new(x.clone());
    jit(|x: Array| leaked.replace(x)).call(&x).wait()?;
    assert_error(
        (leaked.borrow().clone() + 1).wait(),
        &["leaked from the function traced at", "return the array"],
    );
    assert_error(jit(|| leaked.borrow().clone()).try_call(()), &["leaked"]);
    let elsewhere = |x: Array| std::thread::spawn(move || x + 1).join().expect("no panic");
    assert_error(jit(elsewhere).try_call(&x), &["another thread"]);
    Ok(())
}

fn failures_travel_with_values() -> Result<()> {
    let bad = matrix().reshape([5]);
    assert_error(
        vmap(|x: Array| x * 2).call(bad.sqrt() + 1).sum(..).item::<f32>(),
        &["cannot reshape"],
    );
    assert!(bad.to_string().starts_with("Failed<cannot reshape"));

    let unused = jit(|x: Array| vec![(x.sum(9), x).1; 2]);
    let results = unused.call(matrix());
    assert_eq!(results.len(), 2);
    assert_error(results[1].wait(), &["axis 9"]);
    let (_, tangents) = jvp(|x: Array| vec![x.sum(9); 2], matrix(), matrix());
    assert_error(tangents[1].wait(), &["axis 9"]);
    Ok(())
}

fn failures_with_no_value_to_carry_them() -> Result<()> {
    let panic_of = |work: &dyn Fn()| {
        *catch_unwind(AssertUnwindSafe(work)).unwrap_err().downcast::<String>().unwrap()
    };
    let measure = jit(|x: Array| Static(x.sum(9).ndim()));
    assert_error(measure.try_call(matrix()), &["axis 9"]);
    assert_error(measure.trace(matrix()), &["axis 9"]);
    assert!(panic_of(&|| _ = measure.call(matrix())).contains("axis 9"));
    assert!(panic_of(&|| _ = matrix().sum(8).shape()).contains("axis 8"));

    // The user's own panic passes through, and leaves no trace open.
    let panics = vmap(|x: Array| -> Array { panic!("mine {}", x.ndim()) });
    assert_eq!(panic_of(&|| drop(panics.try_call(matrix()))), "mine 1");
    assert_elements(matrix().sum(..), [0.0f32]);
    Ok(())
}

fn mistakes_in_devices() -> Result<()> {
    let (x, devices) = (matrix(), Device::default().logical(3)?);
    let (one, other) = (devices[0].id().to_string(), devices[1].id().to_string());
    assert_error((x.to(&devices[0]) + x.to(&devices[1])).wait(), &[&one, &other, ".to(&device)"]);
    let identity = |x: Array| x;
    assert_error(pmap(identity).devices(&devices).try_call(&x), &["3 devices", "2 lanes"]);
    assert_error(pmap(identity).devices([]).try_call(&x), &["0 devices"]);
    assert_error(
        pmap(identity).devices([devices[0]; 2]).try_call(&x),
        &["listed twice", "logical"],
    );
    assert_error(
        pmap(identity).devices([Device::cpu(), Device::reference()]).try_call(&x),
        &["one back end"],
    );
    assert_error(
        pmap(pmap(identity).devices(&devices)).devices(&devices[..2]).try_call(&x),
        &["nested pmaps", ".grid("],
    );
    assert_error(Device::default().logical(0), &["1 to 64"]);
    Ok(())
}

fn sizes_past_the_limits() -> Result<()> {
    assert_error(arange(3).at(..10).get().wait(), &["range 0..10", "axis 0 of i32[3]"]);
    assert_error(zeros([usize::MAX, 2], DType::F32).wait(), &["2^48"]);
    assert_error(zeros([1; 33], DType::F32).wait(), &["33 axes"]);
    assert_error(vmap(|x: Array| x.broadcast_to([1; 32])).try_call(Array::from([1])), &["33 axes"]);
    if let Some(limit) = Device::default().max_array_bytes() {
        assert_error(iota([limit / 4 + 1], 0, DType::I32).wait(), &["limit", "Device::cpu()"]);
        assert_error(Array::from(vec![0u8; limit / 4 + 1]).wait(), &["limit", "Device::cpu()"]);
    } else if Device::default() == Device::cpu() {
        assert_error(iota([1 << 47], 0, DType::I64).wait(), &["cannot allocate"]);
    }
    assert_elements(matrix().sum(..), [0.0f32]);
    Ok(())
}

/// Runs again in processes that have no adapter, or a misspelt device.
fn a_device_that_cannot_be_had() -> Result<()> {
    if let Ok(cause) = std::env::var("EXPECTED_CAUSE") {
        assert_error(Array::from([1]).wait(), &["TRAXIS_DEVICE", &cause]);
        assert_error(pmap(|| axis_index("i")).axis_size(2).try_call(()), &[&cause]);
        assert_error(Device::gpu(), &["no GPU adapter", "Device::cpu()"]);
        return Ok(());
    }
    for (device, cause) in [("gpu", "no GPU adapter"), ("cuda", "cpu, gpu and reference")] {
        let mut child = crate::child(CASES[CASES.len() - 1].0)?;
        child.env("TRAXIS_DEVICE", device).env("WGPU_BACKEND", "noop").env("EXPECTED_CAUSE", cause);
        assert!(child.status()?.success());
    }
    Ok(())
}
