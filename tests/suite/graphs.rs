//! What users see of graphs, plans and shaders, and the promises that can be read off them.

use anyhow::Result;
use expect_test::expect;
use traxis::graph::{Primitive, simplify};
use traxis::prelude::*;

use crate::support::is_minimal;

cases!(
    graphs_print_at_every_stage,
    simplification_folds_merges_and_prunes,
    nested_pargmin_is_one_reduction_read_once,
    siblings_share_one_pass,
    rows_and_nests_are_one_kernel,
    temporaries_grow_with_the_output,
    shaders_use_the_hardware,
    axis_names_stay_text,
);

fn input(shape: &[usize], dtype: DType) -> Array {
    iota([shape.iter().product()], 0, dtype).reshape(shape)
}

fn graphs_print_at_every_stage() -> Result<()> {
    let (x, scale) = (input(&[4, 2], DType::F32), Array::from([1.0f32, 2.0]));
    let f = |x: Array| pargmax(x * &scale + 1, "i");
    expect![[r#"
        { lambda a:f32[2]; b:f32[2]. let
            c:f32[2] = mul b a
            d:f32[2] = add c 1.0:f32[]
            e:i32[2] = pargmax[axes=('i',) index_dtype=i32] d
          in (e,) }"#]]
    .assert_eq(&vmap(f).trace_body(&x)?.to_string());
    expect![[r#"
        { lambda a:f32[2]; b:f32[4,2]. let
            c:f32[4,2] = broadcast[axes=(1,) shape=(4, 2)] a
            d:f32[4,2] = mul b c
            e:f32[4,2] = add d 1.0:f32[]
            f:i32[2] = argmax[axes=(0,) index_dtype=i32] e
            g:i32[4,2] = broadcast[axes=(1,) shape=(4, 2)] f
          in (g,) }"#]]
    .assert_eq(&vmap(f).trace(&x)?.to_string());

    let spread = pmap(|x| pargmax(x, "i")).out_axes(None).devices(Device::cpu().logical(2)?);
    expect![[r#"
        { lambda ; a:f32[4,2]. let
            b:i32[2] = pmap[axis='i'@device devices=(cpu:0, cpu:0.1) in_axes=(0,) out_axes=(None,)
              { lambda ; c:f32[2,2]. let
                  d:i32[2] = pargmax[axes=('i'@device, 0) index_dtype=i32] c
                in (d,) }
            ] a
          in (b,) }"#]]
    .assert_eq(&spread.trace(&x)?.to_string());
    expect![[r#"
        inputs v0:f32[4,2]
        v1:i32[2] = pmap on (cpu:0, cpu:0.1) v0
          inputs v0:f32[2,2]
          v3:i32[] = index among (devices(2 by 1),)
          v1:f32[2] v7:i32[2] = kernel over (i0<2)
            %0:f32 = v0[2*i1 + i0]
            %1 = reduce max over (i1<2) %0
            %2:f32 = %1.0
            %3:i32 = i1
            %4 = reduce argmax over (i1<2) %0 %3
            %5:i32 = %4.1
            %6:i32 = 2
            %7:i32 = div %5 %6
            %8:i32 = v3
            %9:i32 = add %7 %8
            %10:i32 = mul %9 %6
            %11:i32 = add %5 %10
            v1[i0] = %2
            v7[i0] = %11
          v8:f32[2,2] = exchange all_gather[axes=(devices(2 by 1),)] v1
          v9:i32[2,2] = exchange all_gather[axes=(devices(2 by 1),)] v7
          v16:i32[2] = kernel over (i0<2)
            %0:f32 = v8[2*i1 + i0]
            %1 = reduce max over (i1<2) %0
            %2:f32 = %1.0
            %3:bool = eq %0 %2
            %4:bool = ne %0 %0
            %5:bool = or %3 %4
            %6:i32 = v9[2*i1 + i0]
            %7:i32 = 2147483647
            %8:i32 = select %5 %6 %7
            %9 = reduce min over (i1<2) %8
            %10:i32 = %9.0
            v16[i0] = %10
          outputs (v16,)
        outputs (v1,)"#]]
    .assert_eq(&spread.plan(&x)?.to_string());
    Ok(())
}

fn simplification_folds_merges_and_prunes() -> Result<()> {
    #[expect(clippy::erasing_op, reason = "a product with 0 is not 0 for every float")]
    let f = jit(|x: Array| {
        let _unused = x.sum(0);
        let six = (full([3, 2], 2.0) * 3).t();
        (x.t().t() * 1 + &six) * (&x + six) + 0 + &x * 0
    });
    let graph = simplify(&f.trace(input(&[2, 3], DType::F32))?)?;
    graph.verify()?;
    expect![[r#"
        { lambda ; a:f32[2,3]. let
            b:f32[2,3] = add a 6.0:f32[]
            c:f32[2,3] = mul b b
            d:f32[2,3] = add c 0.0:f32[]
            e:f32[2,3] = mul a 0.0:f32[]
            f:f32[2,3] = add d e
          in (f,) }"#]]
    .assert_eq(&graph.to_string());
    Ok(())
}

fn nested_pargmin_is_one_reduction_read_once() -> Result<()> {
    let x = input(&[5, 6, 700, 8], DType::F32);
    let inner = || vmap(|x| pargmin(x, "i")).axis_name("i").out_axes(None);
    let nests = [
        inner().boxed(),
        vmap(inner()).boxed(),
        vmap(vmap(inner())).boxed(),
        vmap(vmap(inner().in_axes(1))).boxed(),
    ];
    for (axis, f) in nests.iter().enumerate() {
        let graph = f.trace(&x)?;
        let [equation] = graph.equations() else { panic!("{graph}") };
        let Primitive::Reduce(reduce) = &equation.primitive else { panic!("{graph}") };
        assert_eq!(
            (&reduce.positions()[..], equation.inputs[0]),
            (&[axis][..], graph.inputs()[0].into())
        );
        let plan = f.plan(&x)?;
        let partials = plan.bytes_written() - 4 * x.size() / x.shape()[axis];
        assert_eq!(plan.bytes_read(), 4 * x.size() + partials, "{plan}");
    }
    Ok(())
}

fn siblings_share_one_pass() -> Result<()> {
    // The input, four results and their partial results are more than eight buffers.
    if Device::default().is_gpu() && is_minimal() {
        return Ok(());
    }
    let statistics = |x: Array| {
        let y = x.square() + 1;
        (
            pmin(&y, ("i", 0)),
            pargmin(&y, ("i", 0)),
            pmax(&y, ("i", 0)).broadcast_to([3]) * 2,
            pmean(&y, ("i", 0)),
        )
    };
    let x = input(&[512, 1024], DType::F32);
    let plan = vmap(statistics).out_axes(None).plan(&x)?;
    assert!(plan.bytes_read() < 4 * x.size() * 11 / 10 && plan.kernel_count() <= 3, "{plan}");
    let plan = pmap(statistics).out_axes(None).devices(Device::default().logical(2)?).plan(&x)?;
    assert!(plan.bytes_read() < 2 * x.size() * 11 / 10, "{plan}");
    Ok(())
}

fn rows_and_nests_are_one_kernel() -> Result<()> {
    let x = input(&[300, 64], DType::F32);
    let normalise = vmap(|row: Array| {
        let centred = &row - row.mean(..);
        &centred * centred.square().mean(..).rsqrt()
    });
    let nearest = vmap(|query: Array| (query - &x).square().sum(1).argmin(0));
    // With few queries, a GPU would cut the loop over the points to keep itself busy.
    let queries = input(&[1 << 15, 64], DType::F32);
    for (plan, bytes) in [(normalise.plan(&x)?, 4 * x.size()), (nearest.plan(&queries)?, 4 << 15)] {
        assert!(plan.bytes_written() <= bytes * 21 / 20, "{plan}");
    }
    assert_eq!(normalise.plan(&x)?.kernel_count(), 1);
    Ok(())
}

fn temporaries_grow_with_the_output() -> Result<()> {
    let row = input(&[256], DType::F32);
    let written = |rows: usize| {
        let winner = jit(|| (iota([rows, 256], 0, DType::F32) * &row).argmax(0));
        winner.plan(()).map(|plan| plan.bytes_written())
    };
    assert!(written(1 << 21)? <= written(1 << 18)?);
    Ok(())
}

fn shaders_use_the_hardware() -> Result<()> {
    let extremes = vmap(|x: Array| (pmin(&x, ("i", 0)), pmax(&x, ("i", 0)))).out_axes(None);
    for dtype in [DType::I32, DType::U32] {
        let shader = extremes.wgsl(input(&[64, 64], dtype))?.remove(0);
        for part in [" = min(", " = max(", &format!("array<vec4<{dtype}>>")] {
            assert!(shader.contains(part), "no {part} in {shader}");
        }
        assert!(!shader.contains("select(") && !shader.contains("atomic"), "{shader}");
    }
    Ok(())
}

fn axis_names_stay_text() -> Result<()> {
    let name = "a'); }\n@compute";
    let (f, x) = (vmap(|x| psum(x, name)).axis_name(name), Array::from([1, 2]));
    assert!(f.trace_body(&x)?.to_string().contains(r"psum[axes=('a\'); }\n@compute',)]"));
    assert!(!f.wgsl(&x)?.concat().contains("a')"));
    assert_eq!(f.call(&x).to_vec::<i32>()?, [3, 3]);
    Ok(())
}
