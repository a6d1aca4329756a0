use expect_test::{Expect, expect};
use traxis_primitives::ops::BinaryOp;
use traxis_primitives::{Scalar, Source};

use super::*;

type Less = fn(&mut Builder, Atom, Atom) -> Result<Atom>;
type Payload = fn(&mut Builder) -> Result<Atom>;

const SHAPE: [usize; 2] = [2, 300];
const INPUT: Payload = |builder| Ok(builder.input(Type::new(DType::F32, &SHAPE)));

/// A sort along axis 1 of i32 keys and a payload: by `less` on the keys, or by the keys.
fn sort(stable: bool, less: Option<Less>, payload: Payload) -> Graph {
    let mut builder = Builder::new(Source::caller());
    let operands = [builder.input(Type::new(DType::I32, &SHAPE)), payload(&mut builder).unwrap()];
    let by = less.map_or(SortBy::Keys(1), |less| {
        let mut inner = Builder::new(Source::caller());
        let scalars = operands.map(|x| Type::scalar(builder.type_of(x).dtype));
        let (a, b) = (inner.inputs(scalars.clone()), inner.inputs(scalars));
        let result = less(&mut inner, a[0], b[0]).unwrap();
        SortBy::Comparator(Arc::new(inner.finish([result])))
    });
    let results = builder.apply(Order::Sort(Sort { axis: 1, stable, by }), &operands).unwrap();
    builder.finish(results)
}

fn check_ties(graph: Graph, expected: Expect) {
    expected.assert_eq(&break_sort_ties(&graph, |_| true).unwrap().to_string());
}

fn low_bits(builder: &mut Builder, x: Atom) -> Result<Atom> {
    builder.with_constant(BinaryOp::And, x, 0xffff)
}

#[test]
fn an_iota_is_added_and_dropped() {
    check_ties(
        sort(true, None, INPUT),
        expect![[r#"
        { lambda ; a:i32[2,300] b:f32[2,300]. let
            c:i32[2,300] = iota[axis=1 dtype=i32 shape=(2, 300)]
            d:i32[2,300] e:i32[2,300] f:f32[2,300] = sort[axis=1 keys=2 stable=false] a c b
          in (d, f) }"#]],
    );
}

#[test]
fn an_iota_along_the_sorted_axis_is_reused() {
    let less: Less = |builder, a, b| builder.compare(CompareOp::Lt, a, b);
    check_ties(
        sort(true, Some(less), |builder| builder.iota(DType::I16, &SHAPE, 1)),
        expect![[r#"
        { lambda ; a:i32[2,300]. let
            b:i16[2,300] = iota[axis=1 dtype=i16 shape=(2, 300)]
            c:i32[2,300] d:i16[2,300] = sort[axis=1 stable=false
              { lambda ; e:i32[] f:i16[] g:i32[] h:i16[]. let
                  i:bool[] = lt e g
                  j:bool[] = lt g e
                  k:bool[] = eq i j
                  l:bool[] = lt f h
                  m:bool[] = select k l i
                in (m,) }
            ] a b
          in (c, d) }"#]],
    );
}

#[test]
fn only_an_exact_iota_along_the_sorted_axis_is_reused() {
    let operands = |payload: Payload| {
        let graph = break_sort_ties(&sort(true, None, payload), |_| true).unwrap();
        graph.equations().last().unwrap().inputs.len()
    };
    assert_eq!(operands(|builder| builder.iota(DType::U16, &SHAPE, 1)), 2);
    assert_eq!(operands(|builder| builder.iota(DType::I32, &SHAPE, 0)), 3);
    assert_eq!(operands(|builder| builder.iota(DType::U8, &SHAPE, 1)), 3);
    assert_eq!(operands(|builder| builder.iota(DType::F32, &SHAPE, 1)), 3);
    fn stretched(builder: &mut Builder, length: usize) -> Result<Atom> {
        let iota = builder.iota(DType::I32, &[length], 0)?;
        builder.broadcast(iota, &SHAPE, &[1])
    }
    assert_eq!(operands(|builder| stretched(builder, 300)), 2);
    assert_eq!(operands(|builder| stretched(builder, 1)), 3);
}

#[test]
fn unstable_sorts_and_stable_kernels_are_left_alone() {
    let (stable, unstable) = (sort(true, None, INPUT), sort(false, None, INPUT));
    assert_eq!(break_sort_ties(&unstable, |_| true).unwrap(), unstable);
    assert_eq!(break_sort_ties(&stable, |_| false).unwrap(), stable);
}

#[test]
fn a_comparator_of_keys_becomes_a_key_sort() {
    let less: Less = |builder, a, b| {
        let (a, b) = (low_bits(builder, a)?, low_bits(builder, b)?);
        builder.compare(CompareOp::Lt, b, a)
    };
    let graph = extract_sort_keys(&sort(true, Some(less), INPUT)).unwrap();
    expect![[r#"
        { lambda ; a:i32[2,300] b:f32[2,300]. let
            c:i32[2,300] = and a 65535:i32[]
            d:i32[2,300] = not c
            e:i32[2,300] f:i32[2,300] g:f32[2,300] = sort[axis=1 keys=1 stable=true] d a b
          in (f, g) }"#]]
    .assert_eq(&graph.to_string());
}

#[test]
fn other_comparators_stay() {
    let others: [Less; 5] = [
        |builder, a, b| builder.compare(CompareOp::Le, a, b),
        |builder, a, _| builder.compare(CompareOp::Lt, a, a),
        |builder, a, _| builder.compare(CompareOp::Lt, a, Scalar::from(0).into()),
        |builder, a, b| {
            let a = low_bits(builder, a)?;
            builder.compare(CompareOp::Lt, a, b)
        },
        |builder, a, b| {
            let [x, y] = [(a, b), (b, a)].map(|(x, y)| builder.binary(BinaryOp::Div, x, y));
            builder.compare(CompareOp::Lt, x?, y?)
        },
    ];
    for less in others {
        let graph = sort(true, Some(less), INPUT);
        assert_eq!(extract_sort_keys(&graph).unwrap(), graph);
    }
}
