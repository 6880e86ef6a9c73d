//! Why a mapping is illegal.

/// The numbers are those of Python's `Status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Code {
    BadOps = 1,
    Disconnected,
    InputUnavailable,
    BadHold,
    BadLoop,
    BadBuffer,
    BadStream,
    ReadersApart,
    TooLarge,
    OutOfMemory,
    OpsMissing,
    BadUnit,
    OutOfDram,
    Unplaced,
}

impl Code {
    pub fn name(self) -> &'static str {
        match self {
            Self::BadOps => "bad_ops",
            Self::Disconnected => "disconnected",
            Self::InputUnavailable => "input_unavailable",
            Self::BadHold => "bad_hold",
            Self::BadLoop => "bad_loop",
            Self::BadBuffer => "bad_buffer",
            Self::BadStream => "bad_stream",
            Self::ReadersApart => "readers_apart",
            Self::TooLarge => "too_large",
            Self::OutOfMemory => "out_of_memory",
            Self::OpsMissing => "ops_missing",
            Self::BadUnit => "bad_unit",
            Self::OutOfDram => "out_of_dram",
            Self::Unplaced => "unplaced",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub code: Code,
    pub detail: String,
    pub kernel: Option<usize>,
}

impl Fault {
    pub fn in_kernel(self, kernel: usize) -> Self {
        Self { kernel: Some(kernel), ..self }
    }
}

/// Returns a [`Fault`] with the code and the message unless the condition holds.
macro_rules! require {
    ($holds:expr, $code:ident, $($detail:tt)*) => {
        if !$holds {
            let code = $crate::fault::Code::$code;
            return Err($crate::fault::Fault { code, detail: format!($($detail)*), kernel: None });
        }
    };
}
pub(crate) use require;
