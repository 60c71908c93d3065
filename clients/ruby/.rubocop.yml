AllCops:
  TargetRubyVersion: 3.1
  NewCops: enable
  SuggestExtensions: false

Style/StringLiterals:
  EnforcedStyle: double_quotes

# Test classes and the example's controllers are explained by their names.
Style/Documentation:
  Include: ["lib/**/*.rb", "app/**/*.rb"]

# Ruby 3.3.0 refuses an anonymous block that is used inside another block.
Naming/BlockForwarding:
  Enabled: false

Metrics/CyclomaticComplexity:
  Max: 8

Metrics/ParameterLists:
  CountKeywordArgs: false

Metrics/AbcSize:
  Max: 25
  Exclude: &tests [!ruby/regexp /_test\.rb\z/]

Metrics/MethodLength:
  Max: 14
  Exclude: *tests

Metrics/ClassLength:
  Exclude: *tests

Metrics/ModuleLength:
  Exclude: *tests
