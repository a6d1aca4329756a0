//! Convolutions, windowed reductions and pools.

use anyhow::Result;
use traxis::prelude::*;

use crate::dense::{blank, check_exact, count};
use crate::support::*;

cases!(
    convolutions_are_pinned_to_jax,
    reductions_are_pinned_to_jax,
    convolutions_match_the_reference,
    windows_are_never_stored,
    bad_input_names_both_sides,
);

#[track_caller]
fn assert_array(x: Array, shape: &[usize], elements: &[i32]) {
    assert_elements(&x, elements);
    assert_eq!(x.shape(), shape);
}

fn convolutions_are_pinned_to_jax() -> Result<()> {
    let conv = |x: &[usize], kernel: &[usize], options: Conv| count(x).conv(count(kernel), options);
    let same = Conv::new().stride(2).padding(Padding::Same);
    assert_array(
        conv(&[1, 2, 6], &[2, 2, 3], same.clone()),
        &[1, 2, 3],
        &[91, 121, 79, 235, 337, 259],
    );
    assert_array(conv(&[1, 7], &[1, 1, 3], same.dilation(2)), &[1, 4], &[4, 10, 16, 6]);
    let spread = Conv::new().padding([(1, 0), (-1, 2)]).input_dilation([2, 1]).dilation([1, 2]);
    assert_array(conv(&[1, 1, 2, 3], &[1, 1, 2, 2], spread), &[1, 1, 3, 2], &[2, 4, 0, 0, 8, 10]);
    let grouped = Conv::new().groups(2).channels_last();
    assert_array(
        conv(&[1, 3, 4], &[2, 2, 4], grouped),
        &[1, 2, 4],
        &[96, 106, 180, 198, 192, 218, 308, 342],
    );
    assert_array(
        conv(&[2, 4, 2], &[4, 2, 2], Conv::new().groups(2)),
        &[2, 4, 1],
        &[14, 38, 214, 302, 62, 214, 518, 734],
    );
    assert_array(
        conv(&[1, 1, 2, 3, 2], &[1, 1, 2, 2, 1], Conv::new()),
        &[1, 1, 1, 2, 2],
        &[38, 44, 50, 56],
    );
    assert_array(conv(&[1, 1, 2], &[1, 1, 3], Conv::new()), &[1, 1, 0], &[]);
    assert_array(conv(&[1, 0, 3], &[1, 0, 2], Conv::new()), &[1, 1, 2], &[0, 0]);
    Ok(())
}

fn reductions_are_pinned_to_jax() -> Result<()> {
    let x = Array::from(vec![-2, 0, 2, -1, 1, -2, 0, 2, -1, 1, -2, 0]).reshape([3, 4]);
    let same = |sizes: [usize; 2]| Window::new(sizes).padding(Padding::Same);
    assert_array((&x - 3).window_max(same([2, 3]).stride(2)), &[2, 2], &[-1, -1, -2, -3]);
    assert_array(
        x.window_min(Window::new([1, 2]).dilation([1, 2])),
        &[3, 2],
        &[-2, -1, 0, -2, -2, 0],
    );
    assert_array(
        x.window_sum(Window::new([3]).stride(3).padding(1).input_dilation(2)),
        &[3, 3],
        &[-2, 2, -1, 1, -2, 2, -1, -1, 0],
    );
    assert_array(
        x.window_prod(same([3, 1]).stride([2, 1])),
        &[2, 4],
        &[-2, 0, 0, -2, -1, -2, 0, 0],
    );
    assert_array(x.max_pool(Window::new([2]).channels_last()), &[1, 4], &[1, 0, 2, 2]);
    assert_elements(x.avg_pool(same([2, 2])), [-0.75f32, 0.75, 0.0, -0.5]);
    assert_elements(x.avg_pool(same([2, 2]).exclude_padding()), [-0.75f32, 0.75, 0.0, -1.0]);
    let by_channel = Window::new([2]).padding(Padding::Same).channels_last().exclude_padding();
    assert_elements(x.avg_pool(by_channel), [-0.5f32, -1.0, 1.0, 0.5, -1.0, 1.0, -2.0, 0.0]);
    assert_elements(Array::from(vec![1.0, NAN, -INF, -INF]).max_pool([2]), [NAN, -INF]);
    Ok(())
}

fn convolutions_match_the_reference() -> Result<()> {
    let same = Conv::new().padding(Padding::Same);
    let cases: [(&[usize], &[usize], Conv); 7] = [
        (&[2, 24, 13, 11], &[20, 24, 3, 3], same.clone()),
        (&[2, 13, 11, 24], &[3, 3, 12, 40], same.clone().stride(2).groups(2).channels_last()),
        (&[3, 6, 20, 21], &[12, 1, 3, 3], same.clone().groups(6)),
        (&[3, 20, 21, 8], &[5, 5, 1, 8], same.groups(8).channels_last()),
        (&[2, 2, 5, 300], &[18, 5, 7], Conv::new().stride(3).dilation(2)),
        (&[4, 5, 6, 7], &[10, 4, 2, 3, 2], Conv::new().input_dilation(2).padding(1)),
        (&[9, 9, 40, 40], &[10, 9, 38, 38], Conv::new()),
    ];
    for (x, kernel, options) in &cases {
        check_exact(DType::F32, &[x, kernel], |x| x[0].conv(&x[1], options))?;
    }
    let (x, kernel, options) = &cases[0];
    for dtype in [DType::F16, DType::I8] {
        check_exact(dtype, &[x, kernel], |x| x[0].conv(&x[1], options))?;
    }
    Ok(())
}

fn windows_are_never_stored() -> Result<()> {
    let x = blank(&[4, 32, 30, 30]);
    let bytes = 4 * x.size();
    for (inputs, most) in [(32, 2 * bytes), (1, bytes)] {
        let layer = jit(|x: Array, kernel: Array| x.conv(kernel, Conv::new().groups(32 / inputs)));
        let plan = layer.plan((&x, blank(&[32, inputs, 3, 3])))?;
        assert!(plan.bytes_written() <= most, "{plan}");
    }
    let plan = jit(|x: Array| (x + 1.0).max_pool([2, 2])).plan(&x)?;
    assert_eq!((plan.kernel_count(), plan.bytes_written()), (1, bytes / 4), "{plan}");
    Ok(())
}

fn bad_input_names_both_sides() -> Result<()> {
    let (x, kernel) = (blank(&[2, 4, 9]), blank(&[6, 4, 3]));
    let conv = Conv::new;
    assert_error(x.conv(blank(&[3, 3]), conv()).wait(), &["f32[3,3]", "3 axes or more"]);
    assert_error(x.ravel().conv(&kernel, conv()).wait(), &["f32[72]", "2 axes or more"]);
    assert_error(x.conv(&kernel, conv().groups(2)).wait(), &["4 channels", "4 in each of 2"]);
    assert_error(x.conv(&kernel, conv().groups(4)).wait(), &["6 outputs", "4 groups"]);
    assert_error(x.conv(&kernel, conv().groups(0)).wait(), &["0 groups"]);
    assert_error(
        x.conv(&kernel, conv().channels_last()).wait(),
        &["9 channels", "spatial.., channels]"],
    );
    assert_error(x.conv(&kernel, conv().stride([1, 2])).wait(), &["stride [1, 2]", "along 1"]);
    assert_error(x.conv(&kernel, conv().dilation(0)).wait(), &["dilation [0]"]);
    assert_error(x.conv(&kernel, conv().input_dilation(usize::MAX)).wait(), &["input dilation"]);
    assert_error(x.conv(&kernel, conv().padding([(1, 1); 2])).wait(), &["padding", "for 2 axes"]);
    assert_error(x.conv(&kernel, conv().padding(isize::MAX)).wait(), &[]);
    assert_error(x.conv(&kernel, conv().padding(-5)).wait(), &["-5"]);
    assert_error(x.max_pool([1, 1, 1, 1]).wait(), &["4 axes or more", "f32[2,4,9]"]);
    assert_error(x.avg_pool([0]).wait(), &["window size [0]"]);
    Ok(())
}
