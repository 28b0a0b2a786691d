package kinds

import (
	"fmt"

	"k8s.io/kube-aggregator/pkg/apis/apiregistration"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration/v1/helper"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration/validation"
)

type apiService = apiregistrationv1.APIService

func apiServices() *Kind {
	// The library's validators take its own twin of the type.
	twin := func(s *apiService) *apiregistration.APIService {
		result := &apiregistration.APIService{}
		_ = apiregistrationv1.Convert_v1_APIService_To_apiregistration_APIService(s, result, nil) // copies fields, and cannot fail
		return result
	}
	return Def[*apiService]{
		Version: apiregistrationv1.SchemeGroupVersion, Plural: "apiservices", Categories: extensionCategories(),
		NeedsResourceVersion: true,
		ValidName:            anyPathSegment,
		AnyFinalizer:         true,
		Default:              apiregistrationv1.SetObjectDefaults_APIService,
		Prepare: func(s, old *apiService) {
			if old == nil && s.Spec.Service == nil {
				helper.SetAPIServiceCondition(s, helper.NewLocalAvailableAPIServiceCondition())
			}
		},
		Validate: func(c Check, s, _ *apiService) { c.addNew(validation.ValidateAPIService(c.Context, twin(s))) },
		Status: guardedStatus(func(c Check, s, _ *apiService) {
			c.Add(validation.ValidateAPIServiceStatus(&twin(s).Status, c.At("status").Path())...)
		}),
		Table: Table[*apiService]{Columns: []Column[*apiService]{
			textColumn("Service", "The Service that answers for this API.", func(s *apiService) string {
				if s.Spec.Service == nil {
					return "Local"
				}
				return s.Spec.Service.Namespace + "/" + s.Spec.Service.Name
			}),
			textColumn("Available", "Whether it does.", func(s *apiService) string {
				switch c := helper.GetAPIServiceConditionByType(s, apiregistrationv1.Available); {
				case c == nil:
					return "Unknown"
				case c.Status == apiregistrationv1.ConditionTrue || c.Reason == "":
					return string(c.Status)
				default:
					return fmt.Sprintf("%s (%s)", c.Status, c.Reason)
				}
			}),
		}},
	}.Build()
}
