import typescript from "typescript-eslint";

export default [
  ...typescript.configs.recommendedTypeChecked,
  {
    languageOptions: { parserOptions: { projectService: true } },
    rules: { "eqeqeq": "error", "max-len": ["error", 120] },
  },
];
