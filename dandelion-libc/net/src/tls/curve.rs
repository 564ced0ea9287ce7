//! ECDSA signatures on the curve P-256 (FIPS 186-5). Nothing here takes constant time.

use alloc::vec::Vec;
use core::ops::{Add, Mul, Sub};

use super::hash::{Digest, hmac};

/// The lowest word comes first.
type Words = [u64; 4];

const PRIME: Words = [u64::MAX, 0xFFFF_FFFF, 0, 0xFFFF_FFFF_0000_0001];
const ORDER: Words =
    [0xF3B9_CAC2_FC63_2551, 0xBCE6_FAAD_A717_9E84, u64::MAX, 0xFFFF_FFFF_0000_0000];
const B: Words =
    [0x3BCE_3C3E_27D2_604B, 0x651D_06B0_CC53_B0F6, 0xB3EB_BD55_7698_86BC, 0x5AC6_35D8_AA3A_93E7];
const GENERATOR: [Words; 2] = [
    [0xF4A1_3945_D898_C296, 0x7703_7D81_2DEB_33A0, 0xF8BC_E6E5_63A4_40F2, 0x6B17_D1F2_E12C_4247],
    [0xCBB6_4068_37BF_51F5, 0x2BCE_3357_6B31_5ECE, 0x8EE7_EB4A_7C0F_9E16, 0x4FE3_42E2_FE1A_7F9B],
];
const ONE: Words = [1, 0, 0, 0];

/// A number modulo the prime or the order, in Montgomery's form: multiplied by 2²⁵⁶.
#[derive(Clone, Copy)]
struct Residue<const IS_SCALAR: bool>(Words);

type Coordinate = Residue<false>;
type Scalar = Residue<true>;

/// `a + b + carry`, and whether that overflows.
#[inline(always)]
fn add(a: Words, b: Words, mut carry: bool) -> (Words, bool) {
    let mut sum = [0; 4];
    for index in 0..4 {
        (sum[index], carry) = a[index].carrying_add(b[index], carry);
    }
    (sum, carry)
}

/// `a - b`, and whether that is not negative.
#[inline(always)]
fn subtract(a: Words, b: Words) -> (Words, bool) {
    add(a, [!b[0], !b[1], !b[2], !b[3]], true)
}

fn from_bytes(bytes: &Digest) -> Words {
    core::array::from_fn(|index| u64::from_be_bytes(bytes.as_chunks().0[3 - index]))
}

fn to_bytes(words: Words) -> Digest {
    core::array::from_fn(|index| words[3 - index / 8].to_be_bytes()[index % 8])
}

/// The highest comes first.
fn bits(words: Words) -> impl Iterator<Item = bool> {
    (0..256).rev().map(move |index| words[index / 64] >> (index % 64) & 1 == 1)
}

impl<const IS_SCALAR: bool> Residue<IS_SCALAR> {
    const MODULUS: Words = if IS_SCALAR { ORDER } else { PRIME };
    /// Its negative inverse, modulo 2⁶⁴.
    const INVERSE: u64 = if IS_SCALAR { 0xCCD1_C8AA_EE00_BC4F } else { 1 };

    fn new(number: Words) -> Self {
        (0..256).fold(Self::reduce((number, false)), |it, _| it + it)
    }

    fn number(self) -> Words {
        (self * Self(ONE)).0
    }

    /// Takes a number below twice the modulus, with its 257th bit.
    #[inline(always)]
    fn reduce((number, overflows): (Words, bool)) -> Self {
        let (less, is_positive) = subtract(number, Self::MODULUS);
        Self(if overflows || is_positive { less } else { number })
    }

    /// By Fermat's little theorem.
    fn inverse(self) -> Self {
        let exponent = bits(subtract(Self::MODULUS, [2, 0, 0, 0]).0).skip(1);
        exponent.fold(self, |it, is_set| if is_set { it * it * self } else { it * it })
    }
}

impl<const IS_SCALAR: bool> Add for Residue<IS_SCALAR> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::reduce(add(self.0, other.0, false))
    }
}

impl<const IS_SCALAR: bool> Sub for Residue<IS_SCALAR> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        let (difference, is_positive) = subtract(self.0, other.0);
        Self(if is_positive { difference } else { add(difference, Self::MODULUS, false).0 })
    }
}

impl<const IS_SCALAR: bool> Mul for Residue<IS_SCALAR> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let (mut sum, mut overflows) = ([0_u64; 4], false);
        let add_multiple = |sum: &mut Words, words: Words, factor: u64| {
            let mut carry = 0;
            for index in 0..4 {
                (sum[index], carry) = words[index].carrying_mul_add(factor, sum[index], carry);
            }
            carry
        };
        for word in other.0 {
            let first = add_multiple(&mut sum, self.0, word);
            // This makes the lowest word 0.
            let factor = sum[0].wrapping_mul(Self::INVERSE);
            let (top, carry) =
                add_multiple(&mut sum, Self::MODULUS, factor).carrying_add(first, overflows);
            (sum, overflows) = ([sum[1], sum[2], sum[3], top], carry);
        }
        Self::reduce((sum, overflows))
    }
}

/// The coordinates of the generator times `factor`.
fn multiply(factor: Words) -> [Words; 2] {
    let [x, y, one, b, zero] = [GENERATOR[0], GENERATOR[1], ONE, B, [0; 4]].map(Coordinate::new);
    // The complete formula for projective points of Renes, Costello and Batina (Eurocrypt 2016).
    let sum = |[x1, y1, z1]: [Coordinate; 3], [x2, y2, z2]: [Coordinate; 3]| {
        let triple = |it| it + it + it;
        let (xx, yy, zz) = (x1 * x2, y1 * y2, z1 * z2);
        let xy = (x1 + y1) * (x2 + y2) - xx - yy;
        let yz = (y1 + z1) * (y2 + z2) - yy - zz;
        let xz = (x1 + z1) * (x2 + z2) - xx - zz;
        let (u, v, w) = (triple(xz - b * zz), triple(b * xz - triple(zz) - xx), triple(xx - zz));
        [xy * (yy + u) - yz * v, (yy + u) * (yy - u) + w * v, yz * (yy - u) + xy * w]
    };
    let [x, y, z] = bits(factor).fold([zero, one, zero], |point, is_set| {
        if is_set { sum(sum(point, point), [x, y, one]) } else { sum(point, point) }
    });
    let scale = z.inverse();
    [x, y].map(|it| (it * scale).number())
}

fn encode([x, y]: [Words; 2]) -> Vec<u8> {
    [&[4][..], &to_bytes(x), &to_bytes(y)].concat()
}

/// The generator as an uncompressed point.
pub fn generator() -> Vec<u8> {
    encode(GENERATOR)
}

pub fn public_key(key: &Digest) -> Vec<u8> {
    encode(multiply(from_bytes(key)))
}

/// The `r` and `s` of a signature. Its nonce follows from the key and the digest.
pub fn sign(key: &Digest, digest: &Digest) -> [Digest; 2] {
    let nonce = from_bytes(&hmac(key, digest));
    let [k, d, z, r] =
        [nonce, from_bytes(key), from_bytes(digest), multiply(nonce)[0]].map(Scalar::new);
    [r, k.inverse() * (z + r * d)].map(|it| to_bytes(it.number()))
}
