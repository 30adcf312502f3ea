//! AES-256 for the `fpe` crate, which clones its cipher in every round and gives it one block at a time.

use std::rc::Rc;

use aes::Block;
use aes::cipher::consts::{U1, U16, U32};
use aes::cipher::{
    BlockCipherEncBackend, BlockCipherEncClosure, BlockCipherEncrypt, BlockSizeUser, InOut, Key, KeyInit,
    KeySizeUser, ParBlocksSizeUser,
};

cfg_select! {
    // There, version 0.9 widens all round keys for VAES at each call, which takes longer than one block does.
    target_arch = "x86_64" => {
        use aes_ni::Aes256Enc;
        use aes_ni::cipher::{BlockEncrypt as _, KeyInit as _};
    }
    _ => {
        use aes::Aes256Enc;
    }
}

/// A clone shares the round keys, since copying and wiping them would take most of the time.
#[derive(Clone)]
pub struct Ff1Cipher(Rc<Aes256Enc>);

impl KeySizeUser for Ff1Cipher {
    type KeySize = U32;
}

impl KeyInit for Ff1Cipher {
    fn new(key: &Key<Self>) -> Self {
        Self(Rc::new(Aes256Enc::new((&key.0).into())))
    }
}

impl BlockSizeUser for Ff1Cipher {
    type BlockSize = U16;
}

impl ParBlocksSizeUser for Ff1Cipher {
    type ParBlocksSize = U1;
}

impl BlockCipherEncBackend for Ff1Cipher {
    #[inline]
    fn encrypt_block(&self, mut block: InOut<'_, '_, Block>) {
        let mut bytes = block.get_in().0;
        Aes256Enc::encrypt_block(&self.0, (&mut bytes).into());
        block.get_out().0 = bytes;
    }
}

impl BlockCipherEncrypt for Ff1Cipher {
    #[inline]
    fn encrypt_with_backend(&self, encrypt: impl BlockCipherEncClosure<BlockSize = U16>) {
        encrypt.call(self);
    }
}
