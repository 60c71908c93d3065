# frozen_string_literal: true

module Sidefetch
  module Holes
    # Finds out who is signed in, by the habits of the usual kinds of authentication.
    module Users
      class << self
        def names(controller)
          resume_session(controller)
          chosen = Sidefetch.config.current_user
          users = chosen ? [chosen.call(controller)] : [current_user(controller), *devise_users(controller)]
          users.filter_map { |user| name_of(user) }.uniq
        end

        # With Rails's authentication generator, Current is empty on an open page until something asks.
        def resume_session(controller)
          return unless defined?(::Current.session) && controller.respond_to?(:resume_session, true)

          controller.send(:resume_session)
        end

        private

        def current_user(controller)
          # Devise's own raises where there is no Warden, as in a controller test that signs nobody in.
          return if defined?(::Devise) && !controller.request.env["warden"]
          return controller.send(:current_user) if controller.respond_to?(:current_user, true)

          # In Rails 6.1 the class does not respond to a delegated method until that has been called once.
          ::Current.try(:user) || ::Current.try(:instance).try(:user) if defined?(::Current)
        end

        # Devise has a current_admin, and so on, for each of its scopes.
        def devise_users(controller)
          warden = controller.request.env["warden"]
          warden && defined?(::Devise) ? ::Devise.mappings.keys.map { |scope| warden.user(scope) } : []
        end

        def name_of(user)
          id = user.respond_to?(:id) ? user.id : user
          "#{user.class.name} #{id}" if id
        end
      end
    end
  end
end
