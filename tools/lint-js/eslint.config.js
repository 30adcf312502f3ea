import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["src/**/assets/*.js"], languageOptions: { globals: globals.browser } },
  { ignores: ["src/**/assets/*.js"], languageOptions: { globals: globals["shared-node-browser"] } },
];
