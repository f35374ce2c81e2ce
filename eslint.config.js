import js from "@eslint/js";
import typescript from "typescript-eslint";

export default [
  // `make sdks` lints tests/sdks.
  { ignores: ["target", "tests/sdks"] },
  js.configs.recommended,
  ...typescript.configs.recommended,
  // The type checker knows the globals, and finds any name that is not defined.
  { rules: { "no-undef": "off" } },
  { files: ["**/*.d.ts"], rules: { "@typescript-eslint/no-unused-vars": "off" } },
];
