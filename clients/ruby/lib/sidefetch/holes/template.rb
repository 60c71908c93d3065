# frozen_string_literal: true

require "ripper"

module Sidefetch
  module Holes
    # What a hole renders: a partial, or a class whose instances have +render_in+, such as a ViewComponent.
    module Template
      class << self
        # The form that a token holds.
        def dump(option, value)
          return Checks.label(option, value) if option != :renderable && (value in String | Symbol)
          return { "class" => value.name } if option != :partial && renderable?(value)

          wanted = { partial: "a partial's path", failure: "a partial's path, or a named class that has render_in",
                     renderable: "a named class that has render_in. Give the class, and its arguments as locals:" }
          raise ArgumentError, "#{option} must be #{wanted.fetch(option)}"
        end

        def dump_content(options)
          options.one? ? dump(*options.first) : raise(ArgumentError, "give either partial: or renderable:")
        end

        def load(dumped) = dumped.is_a?(Hash) ? Renderable.new(dumped["class"]) : Partial.new(dumped)

        private

        def renderable?(value) = value.is_a?(Class) && value.name && value.method_defined?(:render_in)
      end

      # Each kind has +render(view, locals)+, and +keywords(view)+: the locals that it declares, or nil if it takes any.
      Partial = Struct.new(:name) do
        def check(lookup_context)
          return if lookup_context.exists?(name, prefixes(lookup_context), true)

          raise ArgumentError, "There is no partial #{name.inspect}. Try its whole path, as in \"rates/table\""
        end

        def render(view, locals) = view.render(partial: name, locals:)

        # From Rails 7.1, a partial with strict locals gives them as the text of a method's parameters.
        def keywords(view)
          signature = view.lookup_context.find(name, prefixes(view.lookup_context), true).try(:strict_locals!)
          signature && Partial.parsed.compute_if_absent(signature) { Partial.parse(signature) }
        end

        def self.parsed = @parsed ||= Concurrent::Map.new

        def self.parse(signature)
          *, keywords, rest, _block = Ripper.sexp("def partial(#{signature}\n) end")&.dig(1, 0, 2, 1)
          return if rest.is_a?(Array) && rest.first == :kwrest_param

          keywords.to_a.map { |(_, label), _default| label.chomp(":").to_sym }
        end

        private

        def prefixes(lookup_context) = name.include?("/") ? [] : lookup_context.prefixes
      end

      Renderable = Struct.new(:name) do
        def check(_lookup_context) = nil

        def render(view, locals) = view.render(name.constantize.new(**locals))

        def keywords(_view)
          parameters = name.constantize.instance_method(:initialize).parameters
          parameters.map(&:last) if parameters.none? { |kind, _| %i[rest keyrest].include?(kind) }
        end
      end
    end
  end
end
