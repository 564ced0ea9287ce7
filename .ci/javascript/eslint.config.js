import js from "@eslint/js";
import globals from "globals";

const message = "users' text must stay text; use dom.js";
const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "srcdoc"];

export default [
  js.configs.recommended,
  { files: ["server/**/*.js"], languageOptions: { globals: globals.browser } },
  {
    files: ["dandelion-libc/**/*.js", "bench/**/*.js", "worker/tests/**/*.js"],
    languageOptions: { globals: globals.node, sourceType: "commonjs" },
  },
  {
    rules: {
      eqeqeq: "error",
      "no-eval": "error",
      "no-implied-eval": "error",
      "no-shadow": "error",
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-properties": ["error", ...markup.map((property) => ({ property, message }))],
    },
  },
];
