//! The contract interfaces that payments use.

use alloy_primitives::{Address, address};
use alloy_sol_types::sol;

/// Multicall3, which has this address on every chain that has it.
pub const MULTICALL: Address = address!("0xcA11bde05977b3631167028862bE2a173976CA11");

sol! {
    function DOMAIN_SEPARATOR() returns (bytes32);
    function decimals() returns (uint8);
    function balanceOf(address owner) returns (uint256);
    function authorizationState(address authorizer, bytes32 nonce) returns (bool);
    event Transfer(address indexed from, address indexed to, uint256 value);
    event AuthorizationUsed(address indexed authorizer, bytes32 indexed nonce);
    event AuthorizationCanceled(address indexed authorizer, bytes32 indexed nonce);

    /// The form that every EIP-3009 token has.
    interface Plain {
        function transferWithAuthorization(
            address from, address to, uint256 value, uint256 validAfter, uint256 validBefore,
            bytes32 nonce, uint8 v, bytes32 r, bytes32 s
        );
    }

    /// The form that takes a smart wallet's signature.
    interface Smart {
        function transferWithAuthorization(
            address from, address to, uint256 value, uint256 validAfter, uint256 validBefore,
            bytes32 nonce, bytes signature
        );
    }

    function allowance(address owner, address spender) returns (uint256);
    /// Permit2's. Each word holds 256 nonces.
    function nonceBitmap(address owner, uint256 word) returns (uint256);

    /// The proxy through which a facilitator draws on a permit.
    interface Upto {
        struct Permitted { address token; uint256 amount; }
        struct Permit { Permitted permitted; uint256 nonce; uint256 deadline; }
        struct Witness { address to; address facilitator; uint256 validAfter; }
        struct Approval { uint256 value; uint256 deadline; bytes32 r; bytes32 s; uint8 v; }
        function settle(Permit permit, uint256 amount, address owner, Witness witness, bytes signature);
        function settleWithPermit(
            Approval approval, Permit permit, uint256 amount, address owner, Witness witness, bytes signature
        );
    }

    struct Call3 { address target; bool allowFailure; bytes callData; }
    struct Outcome { bool success; bytes returnData; }
    function aggregate3(Call3[] calls) returns (Outcome[]);
}
