//! The cases for functions of one or two numbers.

use super::*;

pub const OPS: &[ScalarOp] = scalar_ops! {
    NUMBERS false |x, _| -x;
    ANY false |x, _| x.abs();
    BITS false |x, _| !x;
    FLOATS false |x, _| x.floor();
    FLOATS false |x, _| x.ceil();
    FLOATS false |x, _| x.round();
    FLOATS true |x, _| x.sqrt();
    FLOATS true |x, _| x.rsqrt();
    ANY false |x, y| x + y;
    NUMBERS false |x, y| x - y;
    NUMBERS false |x, _| x - x.clone();
    NUMBERS false |x, y| (x + y) - x;
    ANY false |x, y| x * y;
    NUMBERS false |x, _| x * 0;
    NUMBERS false |x, _| x + 0;
    FLOATS true |x, y| x / y;
    NUMBERS false |x, y| x % y;
    NUMBERS false |x, _| x % 3;
    INTEGERS false |x, y| x.floor_div(y);
    INTEGERS false |x, _| x.floor_div(0);
    ANY false |x, y| minimum(x, y);
    ANY false |x, y| maximum(x, y);
    BITS false |x, y| x & y;
    BITS false |x, y| x | y;
    BITS false |x, y| x ^ y;
    INTEGERS false |x, y| x << y;
    INTEGERS false |x, y| x >> y;
    INTEGERS false |x, _| (x << 3) ^ (x >> 100);
    ANY false |x, y| x.eq(y);
    ANY false |x, y| x.ne(y);
    ANY false |x, y| x.lt(y);
    ANY false |x, y| !x.le(y);
    ANY false |x, y| x.gt(y);
    ANY false |x, y| x.ge(y);
    ANY false |x, y| select(x.is_nan() | y.gt(x), y, x);
    NUMBERS false |x, _| select(x.is_nan(), 0, x).bitcast(x.dtype().unsigned());
    INTEGERS false |x, _| x.bitcast(x.dtype().signed());
};
