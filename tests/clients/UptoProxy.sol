// SPDX-License-Identifier: MIT
pragma solidity 0.8.28;

struct Permitted { address token; uint256 amount; }
struct Permit { Permitted permitted; uint256 nonce; uint256 deadline; }
struct Witness { address to; address facilitator; uint256 validAfter; }
struct Approval { uint256 value; uint256 deadline; bytes32 r; bytes32 s; uint8 v; }
struct Destination { address to; uint256 amount; }

interface Permit2 {
    function permitWitnessTransferFrom(Permit calldata, Destination calldata, address, bytes32, string calldata, bytes calldata) external;
}

interface Token {
    function permit(address, address, uint256, uint256, uint8, bytes32, bytes32) external;
}

/// A stand-in for x402's `upto` proxy, which no registry has. It has the same calls, and refuses
/// what that one refuses.
contract UptoProxy {
    Permit2 public constant PERMIT2 = Permit2(0x000000000022D473030F116dDEE9F6B43aC78BA3);
    string constant WITNESS = "Witness(address to,address facilitator,uint256 validAfter)";
    string constant TYPES = "Witness witness)TokenPermissions(address token,uint256 amount)";

    function settle(Permit calldata permit, uint256 amount, address owner, Witness calldata witness, bytes calldata signature) public {
        require(amount > 0 && amount <= permit.permitted.amount, "amount");
        require(msg.sender == witness.facilitator && block.timestamp >= witness.validAfter, "witness");
        bytes32 hash = keccak256(abi.encode(keccak256(bytes(WITNESS)), witness));
        PERMIT2.permitWitnessTransferFrom(permit, Destination(witness.to, amount), owner, hash, string.concat(TYPES, WITNESS), signature);
    }

    /// An approval that fails is passed over, since an earlier one may be enough.
    function settleWithPermit(
        Approval calldata approval, Permit calldata permit, uint256 amount, address owner, Witness calldata witness, bytes calldata signature
    ) external {
        require(approval.value == permit.permitted.amount, "approval");
        try Token(permit.permitted.token).permit(owner, address(PERMIT2), approval.value, approval.deadline, approval.v, approval.r, approval.s) {} catch {}
        settle(permit, amount, owner, witness, signature);
    }
}
