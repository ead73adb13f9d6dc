#include "daemon/unwind/instruction.h"

#define MAX_INSTRUCTION_BYTES 15

enum {
	REX_B = 1,
	REX_X = 2,
	REX_R = 4,
	REX_W = 8
};
enum {
	MAP_PRIMARY,
	MAP_0F,
	MAP_0F38,
	MAP_0F3A
};
enum {
	ENCODED_RSP = 4,
	ENCODED_RBP,
	ENCODED_NONE = 16
};

/*
 * What follows each opcode:
 *   .  nothing        b  1 byte          w  2 bytes       e  3 bytes    d  4 bytes     a  8 bytes
 *   z  2 or 4 bytes   v  2, 4 or 8       m  ModRM         B  m and b    Z  m and z
 *   g  m, and an immediate for TEST      p  (a prefix)    x  (invalid, or an escape)
 */
/* clang-format off */
static const char primary_shapes[] =
	"mmmmbzxxmmmmbzxx" "mmmmbzxxmmmmbzxx" "mmmmbzpxmmmmbzpx" "mmmmbzpxmmmmbzpx"
	"pppppppppppppppp" "................" "xxxmppppzZbB...." "bbbbbbbbbbbbbbbb"
	"BZxBmmmmmmmmmmmm" "..........x....." "aaaa....bz......" "bbbbbbbbvvvvvvvv"
	"BBw.xxBZe.w..bx." "mmmmxxx.mmmmmmmm" "bbbbbbbbddxb...." "p.pp..gg......mm";
static const char escaped_shapes[] =
	"mmmmx.....x.xm.B" "mmmmmmmmmmmmmmmm" "mmmmxxxxmmmmmmmm" "........xxxxxxxx"
	"mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "BBBBmmm.mmmmmmmm"
	"dddddddddddddddd" "mmmmmmmmmmmmmmmm" "...mBmmm...mBmmm" "mmmmmmmmmmBmmmmm"
	"mmBmBBBm........" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm";
/* clang-format on */

struct fields {
	uint8_t rex;
	bool short_operand;
	uint8_t map;
	uint8_t opcode;
	uint8_t extension; /* ModRM's middle field, as part of the opcode */
	uint8_t reg;       /* the same field, as a register */
	uint8_t direct;    /* the other operand, if it is a register */
	uint8_t base;      /* the other operand's base, if it is memory without an index */
	bool indexed;
	int32_t displacement;
	int32_t immediate;
};

/* Sign-extends. Values of other sizes than 1 and 4 never matter, and are skipped. */
static int32_t read_signed(struct cursor *cursor, size_t size)
{
	if (size == 1)
		return (int32_t)(cursor_u8(cursor) ^ 0x80) - 0x80;
	if (size == 4)
		return (int32_t)cursor_u32(cursor);
	cursor_take(cursor, size);
	return 0;
}

static void read_opcode(struct cursor *cursor, struct fields *fields)
{
	uint8_t byte = cursor_u8(cursor);

	for (; primary_shapes[byte] == 'p'; byte = cursor_u8(cursor)) {
		fields->short_operand |= byte == 0x66;
		fields->rex = (byte & 0xf0) == 0x40 ? byte : 0;
	}
	if (byte == 0xc5) { /* two-byte VEX */
		fields->map = MAP_0F;
		cursor_u8(cursor);
	} else if (byte == 0xc4 || byte == 0x62) { /* three-byte VEX, EVEX */
		fields->map = cursor_u8(cursor) & 7;
		cursor_take(cursor, byte == 0xc4 ? 1 : 2);
	} else if (byte == 0x0f) {
		fields->map = MAP_0F;
		fields->opcode = cursor_u8(cursor);
		if (fields->opcode != 0x38 && fields->opcode != 0x3a)
			return;
		fields->map = fields->opcode == 0x38 ? MAP_0F38 : MAP_0F3A;
	} else {
		fields->opcode = byte;
		return;
	}
	fields->opcode = cursor_u8(cursor);
}

static void read_modrm(struct cursor *cursor, struct fields *fields)
{
	uint8_t modrm = cursor_u8(cursor), mode = modrm >> 6, low = modrm & 7;
	uint8_t high = fields->rex & REX_B ? 8 : 0;

	fields->extension = modrm >> 3 & 7;
	fields->reg = fields->extension | (fields->rex & REX_R ? 8 : 0);
	if (mode == 3) {
		fields->direct = low | high;
		return;
	}
	if (low == ENCODED_RSP) {
		uint8_t sib = cursor_u8(cursor);

		fields->indexed = (sib >> 3 & 7) != ENCODED_RSP || fields->rex & REX_X;
		low = sib & 7;
	}
	bool has_base = mode != 0 || low != ENCODED_RBP;
	fields->displacement = read_signed(cursor, mode == 2 || !has_base ? 4 : mode);
	if (has_base && !fields->indexed)
		fields->base = low | high;
}

static size_t immediate_size(const struct fields *fields, char shape)
{
	size_t full = fields->short_operand && !(fields->rex & REX_W) ? 2 : 4;

	switch (shape) {
	case 'b':
	case 'B':
		return 1;
	case 'w':
		return 2;
	case 'e':
		return 3;
	case 'd':
		return 4;
	case 'a':
		return 8;
	case 'z':
	case 'Z':
		return full;
	case 'v':
		return fields->rex & REX_W ? 8 : full;
	case 'g':
		if (fields->extension > 1)
			return 0;
		return fields->opcode & 1 ? full : 1;
	default:
		return 0;
	}
}

static char shape_of(const struct fields *fields)
{
	switch (fields->map) {
	case MAP_PRIMARY:
		return primary_shapes[fields->opcode];
	case MAP_0F:
		return escaped_shapes[fields->opcode];
	case MAP_0F3A:
		return 'B';
	default:
		return 'm';
	}
}

static bool read_fields(struct cursor *cursor, struct fields *fields)
{
	*fields = (struct fields){ .reg = ENCODED_NONE,
				   .direct = ENCODED_NONE,
				   .base = ENCODED_NONE };
	read_opcode(cursor, fields);

	char shape = shape_of(fields);
	if (shape == 'm' || shape == 'B' || shape == 'Z' || shape == 'g')
		read_modrm(cursor, fields);
	fields->immediate = read_signed(cursor, immediate_size(fields, shape));
	return shape != 'x' && !cursor->failed;
}

static enum flow flow_of(const struct fields *fields)
{
	uint8_t opcode = fields->opcode;

	if (fields->map == MAP_0F && (opcode & 0xf0) == 0x80)
		return FLOW_BRANCH;
	if (fields->map != MAP_PRIMARY)
		return fields->map == MAP_0F && opcode == 0x0b ? FLOW_TRAP : FLOW_NEXT;
	if ((opcode & 0xf0) == 0x70 || (opcode & 0xfc) == 0xe0)
		return FLOW_BRANCH;
	switch (opcode) {
	case 0xe8:
		return FLOW_CALL;
	case 0xe9:
	case 0xeb:
		return FLOW_JUMP;
	case 0xc2:
	case 0xc3:
		return FLOW_RETURN;
	case 0xcc:
	case 0xf4:
		return FLOW_TRAP;
	case 0xff:
		if (fields->extension == 2)
			return FLOW_CALL;
		return fields->extension == 4 ? FLOW_INDIRECT_JUMP : FLOW_NEXT;
	default:
		return FLOW_NEXT;
	}
}

static void set_effect(struct instruction *instruction, enum effect effect, int32_t offset)
{
	instruction->effect = effect;
	instruction->offset = offset;
}

static void set_transfer(struct instruction *instruction, enum effect effect, unsigned encoded,
			 int32_t offset)
{
	static const uint8_t numbers[] = { X86_RAX, X86_RCX, X86_RDX, X86_RBX,
					   X86_RSP, X86_RBP, X86_RSI, X86_RDI };

	set_effect(instruction, effect, offset);
	instruction->register_count = 1;
	instruction->registers[0] = encoded < 8 ? numbers[encoded] : encoded;
}

/* @destination = @source + @offset */
static void describe_copy(struct instruction *instruction, unsigned destination, unsigned source,
			  int32_t offset)
{
	if (destination == ENCODED_RSP && source == ENCODED_RSP)
		instruction->sp_change = offset;
	else if (destination == ENCODED_RSP)
		set_effect(instruction, source == ENCODED_RBP ? EFFECT_SP_FROM_FP : EFFECT_LOSE_SP,
			   offset);
	else if (destination == ENCODED_RBP && source == ENCODED_RSP)
		set_effect(instruction, EFFECT_SET_FP, offset);
	else if (destination == ENCODED_RBP && source == ENCODED_RBP)
		set_effect(instruction, EFFECT_ADJUST_FP, offset);
}

static void describe_arithmetic(const struct fields *fields, struct instruction *instruction)
{
	enum {
		ADD = 0,
		SUBTRACT = 5,
		COMPARE = 7
	};

	if (fields->extension == ADD)
		describe_copy(instruction, fields->direct, fields->direct, fields->immediate);
	else if (fields->extension == SUBTRACT)
		describe_copy(instruction, fields->direct, fields->direct,
			      (int32_t) - (uint32_t)fields->immediate);
	else if (fields->extension != COMPARE)
		describe_copy(instruction, fields->direct, ENCODED_NONE, 0);
}

static void describe_wide(const struct fields *fields, struct instruction *instruction)
{
	switch (fields->opcode) {
	case 0x81:
	case 0x83:
		describe_arithmetic(fields, instruction);
		break;
	case 0x89: /* mov from a register */
		if (fields->base == ENCODED_RSP)
			set_transfer(instruction, EFFECT_SAVE, fields->reg, fields->displacement);
		else
			describe_copy(instruction, fields->direct, fields->reg, 0);
		break;
	case 0x8b: /* mov to a register */
		if (fields->base == ENCODED_RSP && fields->reg != ENCODED_RSP)
			set_transfer(instruction, EFFECT_RESTORE, fields->reg,
				     fields->displacement);
		else
			describe_copy(instruction, fields->reg, fields->direct, 0);
		break;
	case 0x8d: /* lea */
		describe_copy(instruction, fields->reg, fields->base, fields->displacement);
		break;
	case 0x01:
	case 0x21:
	case 0x29:
	case 0x87: /* add, and, sub, xchg */
		describe_copy(instruction, fields->direct, ENCODED_NONE, 0);
		break;
	case 0x03:
	case 0x23:
	case 0x2b:
		describe_copy(instruction, fields->reg, ENCODED_NONE, 0);
		break;
	default:
		break;
	}
}

static void describe_effect(const struct fields *fields, struct instruction *instruction)
{
	uint8_t opcode = fields->opcode, operand = (opcode & 7) | (fields->rex & REX_B ? 8 : 0);

	if ((opcode & 0xf8) == 0x50) {
		set_transfer(instruction, EFFECT_SAVE, operand, -8);
		instruction->sp_change = -8;
	} else if ((opcode & 0xf8) == 0x58) {
		set_transfer(instruction, operand == ENCODED_RSP ? EFFECT_LOSE_SP : EFFECT_RESTORE,
			     operand, 0);
		instruction->sp_change = 8;
	} else if (opcode == 0x68 || opcode == 0x6a || opcode == 0x9c ||
		   (opcode == 0xff && fields->extension == 6)) {
		instruction->sp_change = -8;
	} else if (opcode == 0x8f || opcode == 0x9d) {
		instruction->sp_change = 8;
	} else if (opcode == 0xc9) {
		set_transfer(instruction, EFFECT_LEAVE, ENCODED_RBP, 0);
		instruction->sp_change = 8;
	} else if (fields->rex & REX_W) {
		describe_wide(fields, instruction);
	}
}

static void refine_indirect_jump(const struct code *code, uint64_t address,
				 const struct fields *fields, struct instruction *jump)
{
	/* A switch jumps through a table of addresses, or adds an entry to the table's own. */
	if (fields->indexed ||
	    (fields->direct != ENCODED_NONE && code_matches(code, address - 2, "\x01", 1)))
		jump->flow = FLOW_TABLE_JUMP;

	/* The PLT's header, "push GOT+8; jmp *GOT+16", goes to a resolver that pops two words. */
	if (fields->direct == ENCODED_NONE && fields->base == ENCODED_NONE &&
	    code_matches(code, address - 6, "\xff\x35", 2))
		jump->sp_change = 16;
}

bool instruction_decode_x86(const struct code *code, uint64_t address, struct instruction *ret)
{
	struct cursor cursor = code_read(code, address, MAX_INSTRUCTION_BYTES);
	struct fields fields;

	size_t available = cursor_left(&cursor);
	if (!read_fields(&cursor, &fields))
		return false;

	*ret = (struct instruction){ .size = available - cursor_left(&cursor),
				     .flow = flow_of(&fields) };
	ret->target = address + ret->size + (uint64_t)(int64_t)fields.immediate;
	if (fields.map == MAP_PRIMARY)
		describe_effect(&fields, ret);
	if (ret->flow == FLOW_INDIRECT_JUMP)
		refine_indirect_jump(code, address, &fields, ret);
	return true;
}
